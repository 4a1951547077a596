"""What is known of each kernel in a build of TFLite Micro."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memplan.frontends.tflite._reader import Body, Node, Operands, Tensor
from memplan.frontends.tflite.targets._instructions import instructions
from memplan.heuristics import round_up

Sizes = Callable[[Operands], Sequence[int]]

# In ``Kernel.reopens``, besides the positions of inputs.
OUTPUT = -1
INPUTS = -2
# Bytes on a 32-bit device.
POINTER = 4
_QUANTIZATION = 12  # TfLiteAffineQuantization


def nothing(operands: Operands) -> Sequence[int]:
    return ()


@dataclass(frozen=True)
class Kernel:
    """The rules for one kind of operator. Sizes are bytes on a 32-bit device.

    Parameters
    ----------
    types
        The types that input ``typed_by`` may have, separated by spaces; empty for any.
    options, data
        The structs that hold its parsed options and its own data. Both stay in the tail.
    state, buffers
        What else it takes from the tail, when it is initialised and when it is prepared.
    scratch
        Its requests for room in the head, in the order made.
    writes
        The bytes that it writes from the start of its last request, if that can be more than it asks for.
    reopens
        While it is prepared, each operand gets a temporary record. These get another.
    refusal
        What it cannot do with these operands, besides the type, as in "more than 10 inputs"; else None.
    fault
        Why it can give wrong numbers for these operands, whatever the plan; else None.
    overlap
        How many bytes below its first input the output must start to run into it; None if it may not.
    """

    types: str = ""
    options: int = 0
    data: int = 0
    typed_by: int = 0
    state: Sizes = nothing
    buffers: Sizes = nothing
    scratch: Sizes = nothing
    writes: Callable[[Operands], int] = lambda operands: 0
    reopens: tuple[int, ...] = ()
    refusal: Callable[[Operands], str | None] = lambda operands: None
    fault: Callable[[Operands], str | None] = lambda operands: None
    overlap: Callable[[Operands], int | None] = lambda operands: None

    @property
    def is_risky(self) -> bool:
        """Whether there are operands that it gets wrong, or for which it writes more than it asks for."""
        return (self.fault, self.writes) != (_NO_KERNEL.fault, _NO_KERNEL.writes)

    def overruns(self, operands: Operands) -> bool:
        written = self.writes(operands)
        return bool(written) and any(written > round_up(size, 16) for size in self.scratch(operands)[-1:])


_NO_KERNEL = Kernel()


class Needs(NamedTuple):
    """What one operator takes at start-up, phase by phase. ``borrowed`` is given back once it is prepared.

    ``requests`` is the scratch that the kernel asks for, and ``scratch`` the room that it really uses.
    """

    options: int
    initialised: tuple[int, ...]
    prepared: tuple[int, ...]
    requests: tuple[int, ...]
    scratch: tuple[int, ...]
    borrowed: int

    @property
    def overruns(self) -> bool:
        return self.scratch != self.requests

    @property
    def tail(self) -> int:
        """What the kernel adds to the tail, but for a few bytes of padding after its options."""
        buffers = sum(round_up(size, 16) for size in self.initialised + self.prepared)
        return self.options + buffers + POINTER * len(self.scratch)


@dataclass(frozen=True, eq=False)
class Build:
    """TFLite Micro, compiled with one kernel library. Sizes are bytes on a 32-bit device.

    Its methods raise ``LookupError`` or ``ArithmeticError`` for a malformed operator.
    """

    name: str
    kernels: Mapping[str, Kernel]
    runtime: str  # The source that the rules were taken from.
    tensor_struct: int = 32  # TfLiteTensor
    node_struct: int = 32  # NodeAndRegistration
    allocator: int = 116  # MicroAllocator, with its planner and its arena's record
    timing: str = ""  # The build whose counts of instructions stand for this one's, if it has none.
    plans_subgraphs: bool = True  # Whether it reads an offline plan rightly past the main graph.

    def needs(self, body: Body, node: Node) -> Needs:
        """For an operator with no kernel, only what every operator takes."""
        kernel = self.kernels.get(node.kind, _NO_KERNEL)
        operands = body.operands(node)
        requests = scratch = tuple(kernel.scratch(operands))
        if kernel.overruns(operands):
            scratch = (*requests[:-1], kernel.writes(operands))
        opened = [*operands.inputs.values(), *operands.outputs]
        groups = {OUTPUT: operands.outputs[:1], INPUTS: list(operands.inputs.values())}
        for slot in kernel.reopens:
            opened += groups[slot] if slot in groups else [operands.inputs[slot]]
        shapes = [4 + 4 * len(t.stored_shape) for t in operands.outputs if t.stored_shape is not None]
        return Needs(
            kernel.options,
            (*([kernel.data] if kernel.data else []), *kernel.state(operands)),
            (*shapes, *kernel.buffers(operands)),
            requests,
            scratch,
            sum(map(self.tensor_record, opened)),
        )

    def missing_kernel(self, body: Body, node: Node) -> str | None:
        """What the library has no kernel for, as in "SLICE of UINT8"; None if it can run the operator."""
        if node.kind not in self.kernels:
            return node.kind
        kernel = self.kernels[node.kind]
        operands = body.operands(node)
        if kernel.types and operands.inputs[kernel.typed_by].type not in kernel.types.split():
            return f"{node.kind} of {operands.inputs[kernel.typed_by].type}"
        refusal = kernel.refusal(operands)
        return refusal and f"{node.kind} {refusal}"

    def fault(self, body: Body, node: Node) -> str | None:
        """Why the kernel can get this operator wrong, whatever the plan; None if it gets it right."""
        return self.kernels.get(node.kind, _NO_KERNEL).fault(body.operands(node))

    def overlap(self, body: Body, node: Node) -> int | None:
        """How many bytes below its first input the output must start to run into it; None if it may not."""
        return self.kernels.get(node.kind, _NO_KERNEL).overlap(body.operands(node))

    def instructions(self, body: Body, node: Node) -> float:
        """About the instructions of one run of the operator."""
        return instructions(self.timing or self.name, node.kind, body.operands(node))

    def tensor_record(self, tensor: Tensor) -> int:
        """A tensor's full record, with a copy of its zero points. Most have it only for a moment."""
        return self.tensor_struct + (_QUANTIZATION + 4 + 4 * tensor.channels if tensor.channels else 0)
