"""What a user may ask of a front end, as keywords and in checked form."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, cast

from memplan.model import MAX_BYTES, MAX_INT64, InputError, Pool, label, labels, whole
from memplan.solver import Options

_FLAGS = {"dims": "--dim", "pools": "--pool"}
TFLITE_OPTIONS = (
    "target",
    "arena",
    "keep",
    "tile",
    "max_extra_compute",
    "max_slowdown",
    "int8_io",
    "split_arena",
)
_SIZING = ("parallel", "scratch", "count_weights", "keep", "split_arena")


class ModelKeywords(Options, total=False):
    """The keywords of :func:`plan_model`. They include those of :class:`memplan.Options`. Sizes are in bytes.

    Attributes
    ----------
    reorder
        Choose the order of the operators too.
    in_place
        Let a view share its input's bytes, and let an operator overwrite an input that is not needed again.
    overlap
        Let convolution, pooling and padding write over the part of their input that they have already read.
        Whether this and ``in_place`` are safe depends on the kernels. For TFLite, it needs ``target``.
    parallel
        Make a plan that is safe when independent operators run at the same time.
    scratch
        For an operator's name or kind, the size or sizes of the scratch buffers that your kernel asks for.
    dims
        The largest value of each symbolic dimension.
    capacity
        The most that the only pool may take.
    pools
        Several memories, fastest first, as in ``{"sram": 512 * 1024, "dram": None}``. The objective is then
        the traffic to and from the slower ones.
    count_weights
        With several pools, count the reading of weights as traffic too.
    spill
        Let tensors move between the pools, as in :func:`memplan.spill`. ``result`` is then a ``SpillResult``.
    staged
        When spilling, a tensor must be in the fast pool each time that it is used.
    target
        The kernel library under TFLite Micro, which decides the scratch and what sharing is safe. By default
        it is the one that the file records, or else ``any``, whose plans hold on every target.
    arena
        The size that TFLite Micro's whole arena should fit in. The result's ``fits`` says whether it does.
    keep
        The names of TFLite tensors that must last to the end of a run.
    tile
        Run the largest layers of a TFLite model a strip at a time.
    max_extra_compute
        The multiply-adds that tiling may add, in percent. The default is 15.
    max_slowdown
        In place of that, the instructions that tiling may add on the target, in percent, copying included.
        Strips are then cut by ``GATHER`` and ``STRIDED_SLICE``, which are much faster than ``SLICE``.
    int8_io
        Drop the ``QUANTIZE`` and ``DEQUANTIZE`` at the edges of a quantised TFLite model, so that its inputs
        and outputs are int8.
    split_arena
        Give TFLite Micro one arena for the head and another for the tail. The head is then minimised, and
        ``arena`` limits it alone.
    verify
        Compare the planned model with the original in the real runtime, as :meth:`PlannedModel.verify` does.
    """

    reorder: bool
    in_place: bool
    overlap: bool
    parallel: bool
    scratch: Mapping[str, int | Sequence[int]] | None
    dims: Mapping[str, int] | None
    capacity: int | None
    pools: Iterable[Pool] | Mapping[str, int | None] | None
    count_weights: bool
    spill: bool
    staged: bool
    target: str | None
    arena: int | None
    keep: Sequence[str]
    tile: bool
    max_extra_compute: float | None
    max_slowdown: float | None
    int8_io: bool
    split_arena: bool
    verify: bool


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The part of :class:`ModelKeywords` that is about the model and not about the solve, checked."""

    reorder: bool = False
    in_place: bool = False
    overlap: bool = False
    parallel: bool = False
    scratch: Mapping[str, int | Sequence[int]] | None = None
    dims: Mapping[str, int] | None = None
    capacity: int | None = None
    pools: tuple[Pool, ...] = ()
    count_weights: bool = False
    spill: bool = False
    staged: bool = False
    target: str | None = None
    arena: int | None = None
    keep: Sequence[str] = ()
    tile: bool = False
    max_extra_compute: float | None = None
    max_slowdown: float | None = None
    int8_io: bool = False
    split_arena: bool = False
    verify: bool = False

    def __post_init__(self) -> None:
        pools = ranked_pools(self.pools) if isinstance(self.pools, Mapping) else tuple(self.pools or ())
        object.__setattr__(self, "pools", pools)
        object.__setattr__(self, "keep", labels(self.keep, "the tensors to keep"))
        object.__setattr__(self, "dims", _checked_dims(self.dims) if self.dims else None)
        object.__setattr__(self, "scratch", self.scratch or None)
        if self.arena is not None:
            whole(self.arena, "the arena", 0, MAX_INT64)
        self._check_tiling_limits()
        if self.staged and not self.spill:
            raise InputError("`staged` is a rule for spilling, so it needs `spill`")
        if self.pools and self.capacity is not None:
            raise InputError("`capacity` is for a single pool; with `pools`, give each pool its own size")
        if len(self.pools) > 1 and (self.tile or self.verify or self.arena is not None):
            raise InputError(
                "`tile`, `arena` and `verify` are for a model's one arena, not for several pools"
            )
        if len(self.pools) > 1 and (self.int8_io or self.split_arena):
            raise InputError("`int8_io` and `split_arena` are for TFLite Micro's own arena, not for `pools`")
        if self.count_weights and len(self.pools) < 2:
            raise InputError(
                "`count_weights` needs a fast and a slow `pools` entry, as weights start in the slow one"
            )

    def _check_tiling_limits(self) -> None:
        limits = {"max_extra_compute": self.max_extra_compute, "max_slowdown": self.max_slowdown}
        for name, limit in limits.items():
            if not (limit is None or limit >= 0):
                raise InputError(f"`{name}` must be 0 or more, not {limit!r}")
            if limit is not None and not self.tile:
                raise InputError(f"`{name}` limits tiling, so it needs `tile`")
        if None not in limits.values():
            raise InputError("give either `max_extra_compute` or `max_slowdown`, not both")

    @property
    def memories(self) -> tuple[Pool, ...]:
        """The pools to plan for: those given, or else ``main`` with the capacity."""
        return self.pools or (Pool("main", self.capacity),)

    @property
    def sizing_flags(self) -> list[str]:
        """The flags given that change what a model needs under any plan, and that ``Origin`` lacks."""
        dims = [f"--dim {name}={size}" for name, size in (self.dims or {}).items()]
        return dims + [flag_of(name) for name in self.given() if name in _SIZING]

    def given(self) -> Iterator[str]:
        """The names of the fields that are not at their defaults."""
        return (field.name for field in fields(self) if getattr(self, field.name) != field.default)

    def check_just_fit(self, just_fit: bool) -> None:
        if self.spill and just_fit:
            raise InputError("`spill` does not take `just_fit`")


def _checked_dims(dims: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(dims, Mapping):
        raise InputError(f"`dims` must map names to sizes, not {dims!r}")
    return {
        label(key, "the name of a dimension"): whole(size, f"the dimension {key!r}", 0, MAX_BYTES)
        for key, size in dims.items()
    }


def separated(keywords: ModelKeywords) -> tuple[ModelOptions, Options]:
    """The options of the model, and the keywords that are left for the solve."""
    rest: dict[str, Any] = dict(keywords)
    own = {field.name: rest.pop(field.name) for field in fields(ModelOptions) if field.name in rest}
    return ModelOptions(**own), cast(Options, rest)


def flag_of(keyword: str) -> str:
    return _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")


def ranked_pools(capacities: Mapping[str, int | None]) -> tuple[Pool, ...]:
    """Pools from their names and sizes, fastest first. A byte's access costs 0 in the first, then 1, 2, ...

    With one pool there is no traffic to save, so its size is what counts.
    """
    size_cost = 1 if len(capacities) == 1 else 0
    return tuple(
        Pool(name, capacity, cost=size_cost, access_cost=rank)
        for rank, (name, capacity) in enumerate(capacities.items())
    )
