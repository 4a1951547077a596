"""Which TFLite operators can be run on a part of their output, what they then read, and what a copy costs."""

from collections import Counter
from dataclasses import replace

from memplan.frontends.tflite._arena import ALIGNMENT
from memplan.frontends.tflite._model import TfliteModel
from memplan.frontends.tflite._reader import Body, Node, Tensor
from memplan.frontends.tflite._shapes import SAME_PADDING
from memplan.frontends.tflite.targets import ELEMENTWISE
from memplan.frontends.tflite.tiling._costs import Costs
from memplan.graph._internal import Border, Operator, SlidingWindow, Splits, StripCost, TilingSpec
from memplan.heuristics import round_up

ROWS, COLUMNS, CHANNELS = -3, -2, -1
PADS = ("PAD", "PADV2")
RESIZES = ("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")

_VALID_PADDING = 1
_MOST_CONCATENATED = 10
# SLICE, PAD and CONCATENATION all have kernels for these.
_TYPES = ("INT8", "INT16", "FLOAT32")
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")
_PER_PIXEL = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
_ELEMENTWISE = {*ELEMENTWISE, "DEQUANTIZE"}.difference(_PER_PIXEL)

# By axis, the window on each input that is read in part, by its position.
_Windows = dict[int, dict[int, SlidingWindow]]


def describe(model: TfliteModel, costs: Costs) -> TilingSpec:
    """How the operators of the main graph can be split, and what that costs on the model's target."""
    body = model.contents.bodies[0]
    readers = Counter(tensor for node in body.nodes for tensor in set(node.inputs))
    names = [value.name for value in model.graph.values]
    splits = {}
    for node, operator in zip(body.nodes, model.graph.operators, strict=True):
        if operator.effects or operator.mutates or not _is_plain(body, node):
            continue
        axes = {a: each for a, each in _windows(body, node).items() if _can_cut(body, node, a, each, readers)}
        copy = _Strips(model, costs, node, axes, operator)
        splits[operator.name] = Splits(
            {
                axis: {names[node.inputs[slot]]: window for slot, window in windows.items()}
                for axis, windows in axes.items()
            },
            _border(node),
            costs.work(body, node),
            {axis: copy.overhead(axis) for axis in axes},
            copy.cost if copy.has_rules else None,
        )
    return TilingSpec(splits, costs.of_copying, _MOST_CONCATENATED)


def constants_to_cut(body: Body, node: Node, axis: int) -> dict[int, int]:
    """The constant inputs that differ along an axis of the output: their positions, and their own axes."""
    inputs = body.operands(node).inputs
    if node.kind in _CONVOLUTIONS:
        own_axes = {1: -4 if node.kind == "CONV_2D" else -1, 2: -1} if axis == CHANNELS else {}
    elif node.kind in _ELEMENTWISE or node.kind == "CONCATENATION":
        own_axes = dict.fromkeys(inputs, axis)
    else:
        own_axes = {}
    return {
        slot: own
        for slot, own in own_axes.items()
        if slot in inputs and len(inputs[slot].data) and _extent(inputs[slot], own) > 1
    }


def _extent(tensor: Tensor, axis: int) -> int:
    return tensor.shape[axis] if len(tensor.shape) >= -axis else 1


def _is_plain(body: Body, node: Node) -> bool:
    if node.is_custom or len(node.outputs) != 1 or not node.inputs or node.inputs[0] < 0:
        return False
    inputs, (output, *_), _ = body.operands(node)
    # CONCATENATION refuses an int16 tensor with a zero point.
    if output.type == "INT16" and output.quantization and output.quantization[1]:
        return False
    fixed = all(tensor.elements and not tensor.is_variable for tensor in (output, *inputs.values()))
    return (
        fixed
        and output.type in _TYPES
        and 1 < len(output.shape) <= 4
        and not len(output.data)
        and output.stored_shape is None
    )


def _can_cut(
    body: Body, node: Node, axis: int, windows: dict[int, SlidingWindow], readers: Counter[int]
) -> bool:
    inputs = body.operands(node).inputs
    if any(inputs[slot].type not in _TYPES or len(inputs[slot].data) for slot in windows):
        return False
    # Strips of channels never overlap, so a constant with one reader is still stored once.
    return all(
        axis == CHANNELS
        and readers[node.inputs[slot]] == 1
        and len(inputs[slot].data) == inputs[slot].size
        and inputs[slot].channels in (0, 1, inputs[slot].shape[own])
        for slot, own in constants_to_cut(body, node, axis).items()
    )


def _border(node: Node) -> Border:
    if node.kind in RESIZES:
        return Border.OTHER
    if node.options.get("Padding") != SAME_PADDING:
        return Border.GIVEN
    return Border.ZEROS if node.kind in _CONVOLUTIONS else Border.OTHER


def _windows(body: Body, node: Node) -> _Windows:
    inputs, (output, *_), _ = body.operands(node)
    axes = [axis for axis in (ROWS, COLUMNS, CHANNELS) if -axis <= len(output.shape)]
    if node.kind in _CONVOLUTIONS or node.kind in _POOLS:
        return _sliding(body, node)
    if node.kind in RESIZES:
        return _enlarging(body, node)
    if node.kind in PADS:
        amounts = _integers(inputs.get(1))
        if len(amounts) != 2 * len(output.shape) or min(amounts) < 0:
            return {}
        return {axis: {0: SlidingWindow(before=amounts[2 * axis])} for axis in axes}
    if node.kind == "MEAN":
        rank, reduced = len(inputs[0].shape), _integers(inputs.get(1))
        return {CHANNELS: {0: SlidingWindow()}} if reduced and not {-1, rank - 1} & set(reduced) else {}
    if node.kind == "CONCATENATION":
        axes = [axis for axis in axes if (axis - node.options.get("Axis", 0)) % len(output.shape)]
    elif node.kind in _PER_PIXEL:
        axes.remove(CHANNELS)
    elif node.kind not in _ELEMENTWISE:
        return {}
    return {
        axis: {
            slot: SlidingWindow()
            for slot, tensor in inputs.items()
            if not len(tensor.data)
            and len(tensor.shape) >= -axis
            and tensor.shape[axis] == output.shape[axis]
        }
        for axis in axes
    }


def _integers(tensor: Tensor | None) -> list[int]:
    return (tensor and tensor.integers) or []


def _sliding(body: Body, node: Node) -> _Windows:
    inputs, (output,), options = body.operands(node)
    source, weights = inputs[0], inputs.get(1)
    if not options or len(source.shape) != 4 or len(output.shape) != 4:
        return {}
    if node.kind in _POOLS:
        spans = options["FilterHeight"], options["FilterWidth"]
    elif weights and len(weights.shape) == 4 and node.inputs[0] not in node.inputs[1:]:
        dilations = options["DilationHFactor"], options["DilationWFactor"]
        spans = (weights.shape[1] - 1) * dilations[0] + 1, (weights.shape[2] - 1) * dilations[1] + 1
    else:
        return {}
    windows: _Windows = {}
    for axis, span, stride in zip(
        (ROWS, COLUMNS), spans, (options["StrideH"], options["StrideW"]), strict=True
    ):
        size, same = source.shape[axis], options["Padding"] == SAME_PADDING
        if min(span, stride) < 1 or output.shape[axis] != (size - (1 if same else span)) // stride + 1:
            return {}
        before = max((output.shape[axis] - 1) * stride + span - size, 0) // 2
        windows[axis] = {0: SlidingWindow(span, stride, before)}
    if all(len(tensor.data) for slot, tensor in inputs.items() if slot):
        depth = source.shape[CHANNELS]
        if node.kind != "CONV_2D" and depth == output.shape[CHANNELS]:
            windows[CHANNELS] = {0: SlidingWindow()}
        elif weights and depth == (weights.shape[CHANNELS] if node.kind == "CONV_2D" else 1):
            windows[CHANNELS] = {}
    return windows


def _enlarging(body: Body, node: Node) -> _Windows:
    """Only with a factor that is a power of two are positions in a strip rounded as in the whole."""
    inputs, (output, *_), _ = body.operands(node)
    if len(inputs[0].shape) != 4 or _integers(inputs.get(1)) != list(output.shape[1:3]):
        return {}
    windows: _Windows = {CHANNELS: {0: SlidingWindow()}}
    near = SlidingWindow(span=3, before=1) if node.kind == "RESIZE_BILINEAR" else SlidingWindow()
    for axis in () if node.options.get("AlignCorners", True) else (ROWS, COLUMNS):
        factor, rest = divmod(output.shape[axis], inputs[0].shape[axis])
        if factor in (1, 2, 4, 8, 16) and not rest:
            windows[axis] = {0: near._replace(repeat=factor)}
    return windows


class _Strips:
    """What the target needs for a copy of an operator that makes a part of its output."""

    def __init__(
        self, model: TfliteModel, costs: Costs, node: Node, windows: _Windows, operator: Operator
    ) -> None:
        self._body = model.contents.bodies[0]
        self._costs = costs
        self._node = node
        self._windows = windows
        self._build = model.build
        # The user's figure holds for any shape.
        given = not {operator.name, operator.kind}.isdisjoint(model.scratch or ())
        self._given_scratch = operator.scratch if given else None
        kernels = (build.kernels.get(node.kind) for build in model.target.builds)
        self._risky = list(
            {kernel.fault: kernel for kernel in kernels if kernel and kernel.is_risky}.values()
        )
        self.has_rules = bool(
            operator.scratch or self._risky or node.kind in _CONVOLUTIONS or costs.counts_instructions
        )

    def overhead(self, axis: int) -> int:
        tensors = 1 + len(constants_to_cut(self._body, self._node, axis))
        return self._costs.overhead(*self._copy(axis, 1, False), tensors)

    def cost(self, axis: int, rows: int, unpadded: bool) -> StripCost | None:
        """None if a build of the target would get such a strip wrong, or write past its scratch."""
        body, node = self._copy(axis, rows, unpadded)
        operands = body.operands(node)
        if any(kernel.fault(operands) or kernel.overruns(operands) for kernel in self._risky):
            return None
        sizes = self._build.needs(body, node).scratch if self._given_scratch is None else self._given_scratch
        return StripCost(sum(round_up(size, ALIGNMENT) for size in sizes), self._costs.work(body, node))

    def _copy(self, axis: int, rows: int, unpadded: bool) -> tuple[Body, Node]:
        node = self._node
        numbers = [*node.inputs, *node.outputs]
        tensors = [self._body.tensors[number] for number in numbers]
        shapes = [list(tensor.shape) for tensor in tensors]
        shapes[-1][axis] = rows
        for slot, own in constants_to_cut(self._body, node, axis).items():
            shapes[slot][own] = rows
        for each in (ROWS, COLUMNS) if unpadded else (axis,):
            for slot, window in self._windows[each].items():
                start, stop = window.reach(0, shapes[-1][each])
                if each != axis:
                    stop = max(stop, shapes[slot][each])
                elif _border(node) is Border.ZEROS and not unpadded and window.span > 1:
                    start = -shapes[slot][each] % window.stride
                    stop = rows * window.stride
                shapes[slot][each] = stop - start
        resized = tuple(replace(t, shape=tuple(shape)) for t, shape in zip(tensors, shapes, strict=True))
        inputs = tuple(slot if number >= 0 else -1 for slot, number in enumerate(node.inputs))
        options = {**node.options, "Padding": _VALID_PADDING} if unpadded else node.options
        copy = replace(node, inputs=inputs, outputs=(len(inputs),), options=options)
        return replace(self._body, tensors=resized), copy
