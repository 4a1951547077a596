"""Arm's CMSIS-NN, built by GCC, in plain C, with the DSP extension, or with Helium (MVE).

Which function runs an operator depends on its shapes, and decides both its scratch and its loop order.
"""

from dataclasses import replace
from functools import partial

from memplan.frontends.tflite._reader import Operands
from memplan.frontends.tflite.targets._build import OUTPUT, POINTER, Build, Kernel, nothing
from memplan.frontends.tflite.targets._geometry import Axis, Geometry, is_grouped
from memplan.frontends.tflite.targets._reference import (
    KERNELS,
    QUANTIZED,
    REFERENCE,
    channel_scales,
    mixed_weights,
    pad_overlap,
    svdf_scratch,
    transposed_sums,
)
from memplan.heuristics import round_up

# Helium's matrix product does this many pixels at once, and its depthwise convolution this many channels.
_PIXEL_BLOCK = 4
_CHANNEL_BLOCK = 124
# With more input channels than this, a transposed convolution runs as an ordinary one.
_FEW_CHANNELS = 16


def _is_pointwise(window: Geometry) -> bool:
    return window.taps == 1 and not window.is_dilated


def _is_one_row(window: Geometry) -> bool:
    rows, columns = window.rows, window.columns
    return rows.size == rows.taps == columns.dilation == 1 and columns.stride * window.channels % 4 == 0


def is_plain_depthwise(window: Geometry) -> bool:
    return window.channels == window.depth and window.batch == 1 and not window.is_dilated


def _runs_as_convolution(operands: Operands, window: Geometry, helium: bool) -> bool:
    """Whether a depthwise convolution has its filter transposed, to run as an ordinary one."""
    return helium and operands.inputs[1].type == "INT8" and window.channels == 1 < window.depth


# Scratch.


def _patches(elements: int, helium: bool) -> int:
    """Copies of the int8 input under the window: for four pixels, or for two widened to int16."""
    return 4 * round_up(elements, 16 if helium else 4)


def _padded_outputs(columns: Axis) -> tuple[int, int]:
    """How many outputs at the left and at the right of a single row Helium computes from a padded copy."""
    # Of a row whose end is left unread, it takes an odd number of unread pixels for one of padding.
    overhang = columns.overhang if columns.overhang >= 0 else columns.overhang % 2
    return -(-columns.padding // columns.stride), -(-overhang // columns.stride)


def _right_padding(columns: Axis) -> int:
    """The pixels of padding that Helium adds to its copy of the right end."""
    return columns.padding if columns.overhang == columns.padding else _padded_outputs(columns)[1]


def _padded_ends(columns: Axis, channels: int) -> int | None:
    """Helium copies just the ends of a single row; None if they meet, when it copies patches after all."""
    if sum(_padded_outputs(columns)) > columns.outputs:
        return None
    return channels * (columns.taps + max(columns.padding, _right_padding(columns) - 1))


def _int8_convolution_scratch(window: Geometry, helium: bool, grouped: bool = False) -> int:
    if _is_pointwise(window) and not grouped:
        return 0
    one_row = helium and _is_one_row(window) and not grouped
    ends = _padded_ends(window.columns, window.channels) if one_row else None
    return _patches(window.taps * window.channels, helium) if ends is None else ends


def _convolution_scratch(operands: Operands, helium: bool) -> list[int]:
    window = Geometry.of(operands)
    dtype = operands.inputs[0].type
    if dtype == "INT16":
        elements = window.taps * window.channels
        return [8 * round_up(elements, 8) if helium else 4 * elements]
    size = _int8_convolution_scratch(window, helium, is_grouped(operands)) if dtype == "INT8" else 0
    return [size] if size else []


def _depthwise_scratch(operands: Operands, helium: bool) -> list[int]:
    window = Geometry.of(operands)
    if operands.inputs[0].type != "INT8":
        return []
    if _runs_as_convolution(operands, window, helium):
        return [_int8_convolution_scratch(window, helium) + window.taps * window.depth]
    if not is_plain_depthwise(window):
        return []
    if helium:
        return [_PIXEL_BLOCK * _CHANNEL_BLOCK * window.taps]
    is_3x3 = window.rows.taps == window.columns.taps == 3 and operands.inputs[1].type == "INT8"
    return [] if is_3x3 else [2 * window.channels * window.taps]


def _transposed_scratch(operands: Operands, helium: bool) -> list[int]:
    source = operands.inputs[2]
    weights = operands.inputs[1]
    options = operands.options
    if source.type != "INT8":
        return transposed_sums(operands)
    depth, rows, columns, channels = (weights.shape[axis] for axis in range(4))
    if max(options["StrideH"], options["StrideW"]) <= 2 and channels > _FEW_CHANNELS:
        return [_patches(rows * columns * channels, helium), weights.elements]
    width = (source.shape[2] - 1) * options["StrideW"] + max(columns, options["StrideH"])
    return [4 * width * depth * max(rows, options["StrideH"]), 0]


def is_dense_convolution(operands: Operands) -> bool:
    return len(operands.output.shape) > 2 and operands.inputs[1].shape[-1] % 4 == 0


def _dense_scratch(operands: Operands, helium: bool) -> list[int]:
    weights = operands.inputs[1]
    if (operands.inputs[0].type, weights.type) != ("INT8", "INT8"):
        return []
    if is_dense_convolution(operands):
        # A convolution needs a scale for each channel.
        return [] if weights.channels > 1 else [8 * operands.output.shape[-1]]
    return _weight_sums(operands, helium, operands.output.shape[-1])


def _weight_sums(operands: Operands, helium: bool, rows: int) -> list[int]:
    return [4 * rows] if helium and operands.inputs[0].type == "INT8" else []


def _average_scratch(operands: Operands, helium: bool) -> list[int]:
    return [4 * operands.output.shape[3]] if operands.output.type in QUANTIZED and not helium else []


def _lstm_scratch(operands: Operands) -> list[int]:
    return (3 if operands.inputs[0].type in QUANTIZED else 4) * [operands.inputs[19].size]


# The tail.


def _quantized_scales(operands: Operands) -> list[int]:
    return channel_scales(operands) if operands.inputs[0].type in QUANTIZED else []


def _lstm_biases(operands: Operands) -> list[int]:
    width = {"INT8": 4, "INT16": 8}.get(operands.inputs[0].type)
    return 8 * [width * operands.inputs[19].shape[-1]] if width else []


def _dense_refusal(operands: Operands) -> str | None:
    source = operands.inputs[0].type
    weights = operands.inputs[1]
    if weights.channels > 1 and source != "FLOAT32" and (source, weights.type) != ("INT8", "INT8"):
        return f"of {source} with a scale for each channel of {weights.type} weights"
    return mixed_weights(operands)


# Faults.


def _convolution_fault(operands: Operands) -> str | None:
    """Helium's copy of a row's right end is right only if the first window in it overhangs by one pixel."""
    window = Geometry.of(operands)
    if operands.inputs[0].type != "INT8" or is_grouped(operands):
        return None
    if _is_pointwise(window) or not _is_one_row(window):
        return None
    columns = window.columns
    left, right = _padded_outputs(columns)
    if columns.overhang < 0:
        return "it fails on an input of one row whose end is left unread"
    if left + right > columns.outputs:
        return "it fails on so short a row" if operands.inputs[1].type == "INT4" else None
    first_overhang = columns.overhang - (right - 1) * columns.stride
    if right and (first_overhang != 1 or _right_padding(columns) < columns.overhang):
        return "with this stride, it reads past an input of one row"
    return None


def _depthwise_fault(operands: Operands, helium: bool) -> str | None:
    window = Geometry.of(operands)
    if operands.inputs[1].type == "INT4" and (helium or window.depth > window.channels):
        return "with int4 weights, it often differs from the reference kernel"
    is_one_row = window.rows.size == window.rows.taps == window.columns.dilation == 1
    if _runs_as_convolution(operands, window, helium) and is_one_row and not _is_pointwise(window):
        return "for one row of one channel, it sizes its scratch from a stride that it has not set"
    return None


# Overlap. Float operators run the reference kernels. The loops for int4 weights have not been worked out.


def _int8_convolution_overlap(window: Geometry, helium: bool) -> int | None:
    if helium and _is_one_row(window) and not _is_pointwise(window) and window.columns.stride > 1:
        return None  # With a stride, its copy of the row's end can reach past the input.
    if helium and (_is_pointwise(window) or _is_one_row(window)):
        # It reads the input itself, not copies, for as long as it writes a block of pixels.
        return window.lead + _PIXEL_BLOCK * window.depth
    if not _is_pointwise(window):
        return window.lead + window.depth
    # Pairs of output channels are the outer loop: over a row if there is a stride, and else over all pixels.
    return window.lead + window.columns.outputs * window.depth if window.is_strided else None


def _convolution_overlap(operands: Operands, helium: bool) -> int | None:
    dtype = operands.inputs[0].type
    if dtype in QUANTIZED and (is_grouped(operands) or operands.inputs[1].type == "INT4"):
        return None  # Groups are the outer loop.
    if dtype == "INT8":
        return _int8_convolution_overlap(Geometry.of(operands), helium)
    return KERNELS["CONV_2D"].overlap(operands)


def _depthwise_overlap(operands: Operands, helium: bool) -> int | None:
    window = Geometry.of(operands)
    if operands.inputs[1].type == "INT4":
        return None
    if operands.inputs[0].type == "INT8":
        if _runs_as_convolution(operands, window, helium):
            return _int8_convolution_overlap(window, helium)
        if helium and is_plain_depthwise(window) and window.channels > _CHANNEL_BLOCK:
            return None  # Blocks of channels are the outer loop.
    return KERNELS["DEPTHWISE_CONV_2D"].overlap(operands)


def _max_pool_overlap(operands: Operands) -> int:
    """A pixel starts as a ``memcpy`` of the window's first, and those two must not overlap."""
    window = Geometry.of(operands)
    output = operands.output
    return (window.lead + (window.depth if output.type in QUANTIZED else 0)) * output.item_size


def _pad_overlap(operands: Operands) -> int | None:
    """An int8 row, or a pixel if channels are padded, is moved by ``memcpy``, and must not overlap itself."""
    source = operands.inputs[0]
    distance = pad_overlap(operands)
    if distance is None or source.type != "INT8":
        return distance
    columns, channels = (1, 1, *source.shape)[-2:]
    return distance + channels * (columns if source.shape[-1:] == operands.output.shape[-1:] else 1)


def _kernels(helium: bool) -> dict[str, Kernel]:
    changes = {
        "CONV_2D": replace(
            KERNELS["CONV_2D"],
            data=60,
            buffers=_quantized_scales,
            scratch=partial(_convolution_scratch, helium=helium),
            overlap=partial(_convolution_overlap, helium=helium),
        ),
        "DEPTHWISE_CONV_2D": replace(
            KERNELS["DEPTHWISE_CONV_2D"],
            data=60,
            buffers=_quantized_scales,
            scratch=partial(_depthwise_scratch, helium=helium),
            fault=partial(_depthwise_fault, helium=helium),
            overlap=partial(_depthwise_overlap, helium=helium),
        ),
        "TRANSPOSE_CONV": replace(
            KERNELS["TRANSPOSE_CONV"], data=76, scratch=partial(_transposed_scratch, helium=helium)
        ),
        "AVERAGE_POOL_2D": replace(
            KERNELS["AVERAGE_POOL_2D"],
            data=36,
            scratch=partial(_average_scratch, helium=helium),
            reopens=(0, OUTPUT),
        ),
        "MAX_POOL_2D": replace(KERNELS["MAX_POOL_2D"], data=36, overlap=_max_pool_overlap),
        "FULLY_CONNECTED": replace(
            KERNELS["FULLY_CONNECTED"],
            data=72,
            scratch=partial(_dense_scratch, helium=helium),
            refusal=_dense_refusal,
        ),
        "BATCH_MATMUL": replace(
            KERNELS["BATCH_MATMUL"], data=36, scratch=lambda o: _weight_sums(o, helium, o.output.shape[-1])
        ),
        "SVDF": replace(
            KERNELS["SVDF"],
            data=44,
            scratch=lambda o: svdf_scratch(o) + _weight_sums(o, helium, o.inputs[1].shape[0]),
        ),
        "UNIDIRECTIONAL_SEQUENCE_LSTM": replace(
            KERNELS["UNIDIRECTIONAL_SEQUENCE_LSTM"], data=912, buffers=_lstm_biases, scratch=_lstm_scratch
        ),
        "SOFTMAX": replace(KERNELS["SOFTMAX"], data=64),
        "PAD": replace(KERNELS["PAD"], overlap=_pad_overlap),
        "ADD_N": replace(KERNELS["ADD_N"], scratch=lambda o: [POINTER * len(o.inputs)]),
    }
    if helium:
        changes["CONV_2D"] = replace(changes["CONV_2D"], fault=_convolution_fault)
    return KERNELS | changes


def _keeps_dense_sums(operands: Operands) -> bool:
    constant = all(len(tensor.data) for slot, tensor in operands.inputs.items() if slot)
    return constant and not is_dense_convolution(operands)


def _for_speed(helium: dict[str, Kernel]) -> dict[str, Kernel]:
    """Built with KERNELS_OPTIMIZED_FOR_SPEED, it keeps the sums of constant weights in the tail."""
    dense = helium["FULLY_CONNECTED"]
    svdf = helium["SVDF"]
    changes = {
        "FULLY_CONNECTED": replace(
            dense,
            buffers=lambda o: [*dense.buffers(o), *(dense.scratch(o) if _keeps_dense_sums(o) else ())],
            scratch=lambda o: () if _keeps_dense_sums(o) else dense.scratch(o),
        ),
        "SVDF": replace(svdf, data=40, buffers=lambda o: svdf.scratch(o)[2:], scratch=svdf_scratch),
    }
    return helium | changes


def _in_plain_c(dsp: dict[str, Kernel]) -> dict[str, Kernel]:
    """Without the DSP extension, these two make no widened copy of their input, unless weights are int4."""
    depthwise = dsp["DEPTHWISE_CONV_2D"]
    return dsp | {
        "DEPTHWISE_CONV_2D": replace(
            depthwise, scratch=lambda o: depthwise.scratch(o) if o.inputs[1].type == "INT4" else ()
        ),
        "AVERAGE_POOL_2D": replace(dsp["AVERAGE_POOL_2D"], scratch=nothing),
    }


_RUNTIME = f"{REFERENCE.runtime} with ARM-software/CMSIS-NN 4ab83cc"
_DSP = _kernels(helium=False)
_HELIUM = _kernels(helium=True)
CMSIS_NN_C = Build("cmsis-nn-c", _in_plain_c(_DSP), _RUNTIME)
CMSIS_NN_DSP = Build("cmsis-nn-dsp", _DSP, _RUNTIME)
CMSIS_NN_MVE_SIZE = Build("cmsis-nn-mve-size", _HELIUM, _RUNTIME, timing="cmsis-nn-mve")
CMSIS_NN_MVE_SPEED = Build("cmsis-nn-mve-speed", _for_speed(_HELIUM), _RUNTIME, timing="cmsis-nn-mve")
