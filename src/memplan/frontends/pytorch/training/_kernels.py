"""What a kernel costs: its matrix arithmetic by formula, and its memory by running it once."""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch._C._profiler import _ExperimentalConfig
from torch.autograd import ProfilerConfig, ProfilerState, _disable_profiler_legacy, _enable_profiler_legacy
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import flop_registry

from memplan.frontends.pytorch._tensors import as_list
from memplan.model import InputError

aten = torch.ops.aten

# The allocators of accelerators hand out whole blocks.
_BLOCK_BYTES = 512
# PyTorch's counter lacks the CPU's attention, which does the same arithmetic as the GPU's.
_COUNTED_AS = {
    aten._scaled_dot_product_flash_attention_for_cpu: aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        aten._scaled_dot_product_flash_attention_backward
    ),
}


class Footprint(NamedTuple):
    """The new bytes of each result, and the most that the kernel allocates beside them."""

    sizes: tuple[int, ...]
    scratch: int


def fake_operands(node: Node) -> tuple[Any, Any]:
    args, kwargs = map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
    return tuple(args), dict(kwargs)


def matrix_flops(node: Node) -> int:
    """The arithmetic of a matrix product, a convolution or attention. For other nodes it is 0."""
    packet = getattr(node.target, "overloadpacket", None)
    formula = flop_registry.get(_COUNTED_AS.get(packet, packet))
    if formula is None:
        return 0
    args, kwargs = fake_operands(node)
    return int(formula(*args, **kwargs, out_val=node.meta["val"]))


def allocated(size: int, device: torch.device) -> int:
    """The bytes that a device's allocator takes for a request."""
    return size if device.type == "cpu" else -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def dense_bytes(tensor: torch.Tensor) -> int:
    return allocated(tensor.numel() * tensor.element_size(), tensor.device)


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Layout":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)

    def filled(self, value: int) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device).fill_(
            value
        )


class Kernels:
    """Measures each kernel once for each layout of its operands.

    The kernels run in a ``thread`` of their own, which the compiler's fake tensors, autocast and any profiler
    of the user's do not reach. Only PyTorch's older profiler can be confined to one thread.
    """

    def __init__(self, thread: ThreadPoolExecutor) -> None:
        self._thread = thread
        self._known: dict[Hashable, Footprint] = {}

    def footprint(self, kernel: Callable[..., Any], args: Any, kwargs: Any) -> Footprint:
        """The operands may be fake: only their layouts are used."""
        layouts = tree_map_only(torch.Tensor, _Layout.of, (args, kwargs))
        key = (kernel, repr(layouts))
        if key not in self._known:
            self._known[key] = self._thread.submit(_measure, kernel, layouts).result()
        return self._known[key]


def _measure(kernel: Callable[..., Any], layouts: Any) -> Footprint:
    try:
        return _profile(kernel, layouts, 0)
    except Exception:  # Zeros are valid indices, but not valid divisors or probabilities.
        try:
            return _profile(kernel, layouts, 1)
        except Exception as error:
            raise InputError(
                f"`max_peak` cannot be kept, because the memory of {kernel} could not be measured: "
                f"it fails on tensors of zeros and of ones ({error})"
            ) from error


def _profile(kernel: Callable[..., Any], layouts: Any, fill: int) -> Footprint:
    args, kwargs = tree_map_only(
        _Layout, lambda layout: layout.filled(fill), layouts, is_leaf=lambda each: isinstance(each, _Layout)
    )
    with_memory = ProfilerConfig(ProfilerState.CPU, False, True, False, False, False, _ExperimentalConfig())
    _enable_profiler_legacy(with_memory)
    try:
        # The results are freed here too, or the allocator would report them to the next profiler.
        sizes = _new_bytes(kernel(*args, **kwargs), tree_leaves((args, kwargs)))
    finally:
        threads = _disable_profiler_legacy()
    changes = [
        event.cpu_memory_usage() + event.cuda_memory_usage()
        for events in threads
        for event in events
        if event.kind() == "memory_alloc"
    ]
    return Footprint(sizes, max(0, max(accumulate(changes, initial=0)) - sum(sizes)))


def _new_bytes(made: Any, operands: list[Any]) -> tuple[int, ...]:
    seen = {each.untyped_storage() for each in operands if isinstance(each, torch.Tensor)}
    sizes = []
    for result in as_list(made):
        if isinstance(result, torch.Tensor) and result.untyped_storage() not in seen:
            seen.add(result.untyped_storage())
            sizes.append(allocated(result.untyped_storage().nbytes(), result.device))
        else:
            sizes.append(0)
    return tuple(sizes)
