"""Espressif's ESP-NN on the ESP32-S3. No overlap is known to be safe with its assembly.

One function works out a kernel's scratch and another uses it, and the two do not always agree.
"""

from dataclasses import replace

from memplan.frontends.tflite._reader import Operands
from memplan.frontends.tflite.targets._build import POINTER, Build
from memplan.frontends.tflite.targets._geometry import Axis, Geometry, is_grouped
from memplan.frontends.tflite.targets._reference import KERNELS, unpacked_weights
from memplan.heuristics import round_up

# An enum takes four bytes on Xtensa, so these structs and TfLiteTensor are larger than on Cortex-M.
_OPTIONS = {
    **dict.fromkeys(("MUL", "DIV", "ARG_MAX", "ARG_MIN", "MIRROR_PAD", "SHAPE", "L2_NORMALIZATION"), 4),
    **dict.fromkeys(("ADD", "SUB", "CAST"), 8),
    "SVDF": 12,
    "FULLY_CONNECTED": 16,
    "TRANSPOSE_CONV": 20,
}
# Above these sizes, a depthwise convolution copies its input a few rows at a time.
_WHOLE_PADDED_INPUT = 40 * 1024
_WHOLE_WIDENED_INPUT = 48 * 1024
# Softmax finds the maximum of a row this long with vector loads, which ignore an address's last four bits.
_LONG_ROW = 32


# What the kernels ask for.


def _assumed_overhang(axis: Axis) -> int:
    """How far past the input the library takes the last window to reach."""
    return axis.outputs * axis.stride + axis.taps - 1 - axis.size


def _convolution_request(window: Geometry) -> int:
    _, rows, columns, channels, depth = window
    pixels = rows.size * columns.size
    if window.taps == 1 and not window.is_strided:
        widened = round_up(channels, 8)
        source = pixels * widened if channels % 8 else 0
        return source + widened * depth + (16 * widened if pixels >= 8 else 0) + 64
    row = columns.taps * channels
    patch = window.taps * channels
    if row < 16 <= patch:
        return 4 * depth + (depth + 1) * round_up(patch, 16) + 96
    size = depth * (window.taps * round_up(channels, 16) + rows.taps * round_up(row, 16) + 4) + 64
    for below, beside in (
        (2 * rows.padding, 2 * columns.padding),
        (_assumed_overhang(rows), _assumed_overhang(columns)),
    ):
        if below > 0 or beside > 0:
            size += (rows.size + max(below, 0)) * (columns.size + max(beside, 0)) * channels
    return size


def _depthwise_request(window: Geometry, multiplier: int) -> int:
    _, rows, columns, channels, _ = window
    weights = window.taps * channels * multiplier
    source = rows.size * columns.size * channels
    widened = 2 * (weights + source) + 32
    if multiplier != 1 or channels <= 3:
        return widened if multiplier % 4 == 0 else 32
    if channels % 8:
        padded = round_up(channels, 8)
        copies = 2 * padded * (window.taps + rows.size * columns.size)
        return copies + round_up(rows.outputs * columns.outputs * padded, 16) + 12 * padded + 16
    if rows.taps == columns.taps == 3:
        return widened if channels == 8 else _depthwise_3x3_request(window)
    if widened - 32 <= _WHOLE_WIDENED_INPUT:
        return widened
    return 2 * (weights + rows.taps * columns.size * channels) + 32


def _depthwise_3x3_request(window: Geometry) -> int:
    _, rows, columns, channels, _ = window
    if channels % 16:
        height, width = (
            axis.size + 2 * axis.padding + max(_assumed_overhang(axis), 0) for axis in (rows, columns)
        )
        return round_up(channels, 16) * (9 + height * width + rows.outputs * columns.outputs) + 64
    is_padded = rows.padding or columns.padding
    below, beside = (2 * axis.padding if is_padded else _assumed_overhang(axis) for axis in (rows, columns))
    row = (columns.size + beside) * channels if below or beside else 0
    whole = row * (rows.size + below)
    return 9 * channels + (whole if whole <= _WHOLE_PADDED_INPUT else 3 * row) + 16


def _convolution_scratch(operands: Operands) -> list[int]:
    if operands.inputs[0].type != "INT8":
        return []
    window = Geometry.of(operands)
    multiplier = operands.options.get("DepthMultiplier")
    size = _convolution_request(window) if multiplier is None else _depthwise_request(window, multiplier)
    return [*unpacked_weights(operands), size]


def _softmax_scratch(operands: Operands) -> list[int]:
    """The kernel sizes its scratch by the second dimension, whatever the rank."""
    source = operands.inputs[0]
    return [4 * source.shape[:2][-1]] if source.type == operands.output.type == "INT8" else []


# What they write.


def _runs_in_library(operands: Operands) -> bool:
    """Whether ESP-NN runs this convolution. The others run the reference kernel."""
    return (
        operands.inputs[0].type == operands.inputs[1].type == "INT8" and not Geometry.of(operands).is_dilated
    )


def _depthwise_writes(operands: Operands) -> int:
    _, rows, columns, channels, depth = Geometry.of(operands)
    is_3x3 = rows.taps == columns.taps == 3
    if not (_runs_in_library(operands) and is_3x3 and channels == depth and channels % 16 == 0):
        return 0
    if rows.padding and columns.padding:
        return 0
    height, width = (axis.size + max(2 * axis.padding, _assumed_overhang(axis)) for axis in (rows, columns))
    if rows.padding or columns.padding:
        # It takes the path for other numbers of channels, which also makes the output in its scratch.
        return (9 + height * width + rows.outputs * columns.outputs) * channels + 16
    # It pads all of the input at once, however large that is.
    return 0 if (height, width) == (rows.size, columns.size) else (9 + height * width) * channels + 16


# What they get wrong.


def _convolution_fault(operands: Operands) -> str | None:
    if not _runs_in_library(operands):
        return None
    window = Geometry.of(operands)
    if is_grouped(operands):
        return "it does not handle groups"
    axes = window.rows, window.columns
    if window.columns.taps * window.channels < 16 <= window.taps * window.channels:
        too_short = any(axis.size < axis.taps and axis.stride > 1 and not axis.padding for axis in axes)
        return "it reads past an input that is smaller than the window" if too_short else None
    if any(axis.padding for axis in axes) and any(axis.overhang > axis.padding for axis in axes):
        return "it pads both ends alike, where the far end needs more"
    return None


def _depthwise_fault(operands: Operands) -> str | None:
    source = operands.inputs[0]
    _, rows, columns, channels, depth = window = Geometry.of(operands)
    if not _runs_in_library(operands) or channels != depth or channels % 8 or rows.taps == columns.taps == 3:
        return None
    row_by_row = 2 * channels * (window.taps + rows.size * columns.size) > _WHOLE_WIDENED_INPUT
    if row_by_row and max(rows.padding, rows.overhang) > 0 and source.quantization and source.quantization[1]:
        return "it pads the rows of so large an input with the wrong value"
    return None


def _softmax_fault(operands: Operands) -> str | None:
    source = operands.inputs[0]
    if not source.type == operands.output.type == "INT8":
        return None
    if len(source.shape) < 2:
        return "it takes the size of its scratch from a dimension that a vector lacks"
    row = source.shape[-1]
    unaligned = _LONG_ROW <= row < source.elements and row % 16
    return "it misreads rows that do not start at a multiple of 16 bytes" if unaligned else None


_KERNELS = KERNELS | {
    "CONV_2D": replace(
        KERNELS["CONV_2D"],
        data=60,
        scratch=_convolution_scratch,
        fault=_convolution_fault,
    ),
    "DEPTHWISE_CONV_2D": replace(
        KERNELS["DEPTHWISE_CONV_2D"],
        data=60,
        scratch=_convolution_scratch,
        writes=_depthwise_writes,
        fault=_depthwise_fault,
    ),
    "SOFTMAX": replace(
        KERNELS["SOFTMAX"],
        data=64,
        scratch=_softmax_scratch,
        writes=lambda operands: 4 * operands.inputs[0].shape[-1],
        fault=_softmax_fault,
    ),
    "ADD_N": replace(KERNELS["ADD_N"], scratch=lambda operands: [POINTER * len(operands.inputs)]),
}

ESP_NN_S3 = Build(
    "esp-nn-s3",
    {
        kind: replace(kernel, options=_OPTIONS.get(kind, kernel.options), overlap=lambda operands: None)
        for kind, kernel in _KERNELS.items()
    },
    "espressif/esp-tflite-micro 99f49e1 with espressif/esp-nn d45b843",
    tensor_struct=40,
    # Its assembly was not counted. Like Helium, it has vector convolutions and scalar copies.
    timing="cmsis-nn-mve",
)
