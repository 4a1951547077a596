"""TFLite Micro's own kernels. Other builds replace some of these, and keep the rest.

Struct sizes are those of GCC for Cortex-M, where an enum is as small as its values allow.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from memplan.frontends.tflite._reader import Operands, Tensor
from memplan.frontends.tflite.targets._build import OUTPUT, POINTER, Build, Kernel
from memplan.frontends.tflite.targets._geometry import Geometry
from memplan.heuristics import round_up

# On every target, these copy their input unchanged, and those read an element before they write its place.
VIEWS = frozenset({"RESHAPE", "SQUEEZE", "EXPAND_DIMS"})
_UNARY = """RELU RELU6 LEAKY_RELU PRELU ELU HARD_SWISH LOGISTIC TANH ABS NEG SQUARE SQRT RSQRT EXP LOG SIN COS
    FLOOR CEIL ROUND SOFTMAX LOG_SOFTMAX L2_NORMALIZATION QUANTIZE CAST"""
_BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE"
# Each kind, with how many of its first inputs the output may overwrite.
ELEMENTWISE = dict.fromkeys(_UNARY.split(), 1) | dict.fromkeys(_BINARY.split(), 2)

ETHOS_U = "ethos-u"
QUANTIZED = ("INT8", "INT16")
_FLOAT = "FLOAT32"
_FLOAT_8 = "FLOAT32 INT8"
_FLOAT_8_16 = "FLOAT32 INT8 INT16"
_UP_TO_32 = f"{_FLOAT_8_16} INT32"
_UP_TO_64 = f"{_FLOAT_8_16} INT32 INT64"
_COMPARED = "FLOAT32 INT8 INT32 INT64"
_CAST = f"{_UP_TO_32} UINT32"
_QUANTIZATIONS = {
    **dict.fromkeys(("FLOAT32", "INT32"), QUANTIZED),
    "INT8": (*QUANTIZED, "UINT8", "INT32"),
    "INT16": (*QUANTIZED, "INT32"),
    "UINT8": ("INT8",),
}
# The 64-bit interpreter runs these kernels too, and its plans must leave room for its pointers.
_HOST_POINTER = 8
_TABLE, _HUFFMAN, _PRUNED = 0, 1, 2
_DECODERS = {_TABLE: 36, _HUFFMAN: 28, _PRUNED: 40}


# Overlap. These kernels write their output from its first byte to its last.


def _convolution_overlap(operands: Operands) -> int:
    window = Geometry.of(operands)
    return (window.lead + window.depth) * operands.output.item_size


def _channelwise_overlap(operands: Operands) -> int:
    """A kernel that works channel by channel has no more use for the channels that it has written."""
    window = Geometry.of(operands)
    pixel = 0 if window.depth == window.channels else window.depth
    return (window.lead + pixel) * operands.output.item_size


def pad_overlap(operands: Operands) -> int | None:
    """The last input element moves furthest: by all the padding but that which follows it."""
    source = operands.inputs[0]
    amounts = operands.inputs[1].integers
    padded = operands.output.shape
    if amounts is None or len(amounts) != 2 * len(padded):
        return None
    trailing = sum(amount * math.prod(padded[axis + 1 :]) for axis, amount in enumerate(amounts[1::2]))
    return max(operands.output.elements - source.elements - trailing, 0) * source.item_size


# The tail.


def channel_scales(operands: Operands) -> list[int]:
    """A multiplier and a shift for each output channel."""
    return 2 * [4 * operands.output.shape[-1]]


def _dense_scales(operands: Operands) -> list[int]:
    quantized = operands.inputs[0].type != "FLOAT32"
    return channel_scales(operands) if quantized and operands.inputs[1].channels > 1 else []


def _matmul_buffers(operands: Operands) -> list[int]:
    """Each operand that lies the wrong way round is transposed into a tensor of its own."""
    left = operands.inputs[0]
    right = operands.inputs[1]
    options = operands.options
    turned = [left] * bool(options.get("AdjX")) + [right] * (not options.get("AdjY"))
    sizes = [size for tensor in turned for size in (12, 4 + 4 * len(tensor.shape), tensor.size)]
    return [28, *sizes] if left.type in QUANTIZED else sizes


def _only_for(dtype: str, *sizes: int) -> Callable[[Operands], tuple[int, ...]]:
    return lambda operands: sizes if operands.inputs[0].type == dtype else ()


def _decoders(operands: Operands) -> list[int]:
    """A decoder for each output. That of a pruned tensor may copy its zero points."""
    sizes = [POINTER * len(operands.outputs)]
    for number, output in enumerate(operands.outputs):
        method = operands.inputs[2 * number + 1].data[0]
        sizes.append(_DECODERS.get(method, 0))
        sizes += [output.channels] if method == _PRUNED and output.channels > 1 else []
    return sizes


def _address_tables(operands: Operands) -> list[int]:
    """An Ethos-U operator's two scratch buffers land above Vela's head, so they are counted with the tail."""
    count = len(operands.inputs) + len(operands.outputs)
    return [8 * count, 4 * count, 2 * POINTER]


def _ring(samples: int) -> int:
    return 24 + 4 * samples


def _rings(source: Tensor, samples: int) -> list[int]:
    rows = math.prod(source.shape[:-1])
    return [POINTER * rows, POINTER * rows, rows * round_up(_ring(samples), 16)]


def _delay_lines(operands: Operands) -> list[int]:
    return _rings(operands.inputs[0], operands.inputs[0].shape[-1] + operands.options["delay_length"])


def _frames(operands: Operands) -> list[int]:
    return _rings(
        operands.inputs[0], round_up(operands.options["frame_size"], operands.options["frame_step"])
    )


def _stack(operands: Operands) -> list[int]:
    options = operands.options
    frames = options["stacker_left_context"] + 1 + options["stacker_right_context"]
    return [_ring(frames * options["num_channels"])]


def _overlap_add_rows(operands: Operands) -> list[int]:
    source = operands.inputs[0]
    rows = math.prod(source.shape[:-2])
    return [POINTER * rows, rows * round_up(source.shape[-1] * source.item_size, 16)]


def _fft_tables(operands: Operands, structs: int = 276) -> list[int]:
    """KissFFT's structs, and two and a half complex numbers for each of half the samples."""
    half = operands.options["fft_length"] // 2
    return [structs + (half + half * 3 // 2) * 2 * operands.inputs[0].item_size]


def _inverse_fft_tables(operands: Operands) -> list[int]:
    return _fft_tables(operands, 284 if operands.inputs[0].type == "FLOAT32" else 276)


# Scratch.


def unpacked_weights(operands: Operands) -> list[int]:
    weights = operands.inputs[1]
    return [weights.elements] if weights.type == "INT4" else []


def transposed_sums(operands: Operands) -> list[int]:
    width = {"INT8": 4, "INT16": 8}.get(operands.inputs[2].type, 0)
    bias = operands.inputs.get(3)
    widened_bias = [8 * bias.elements] if bias and bias.type == "INT16" else []
    return [width * operands.output.elements, *widened_bias] if width else []


def svdf_scratch(operands: Operands) -> list[int]:
    batch = operands.inputs[0].shape[0]
    filters = operands.inputs[1].shape[0]
    if operands.inputs[0].type == "INT8":
        return [4 * batch * filters, 4 * batch * (filters // operands.options["Rank"])]
    return [4 * batch * filters]


def _axes(operands: Operands) -> list[int]:
    return [4 * len(operands.inputs[0].shape), 4 * operands.inputs[1].elements]


def _sums(operands: Operands) -> list[int]:
    return [4 * operands.output.elements] * (operands.inputs[0].type in QUANTIZED) + _axes(operands)


def _detection_scratch(operands: Operands) -> list[int]:
    boxes = operands.inputs[0].shape[1]
    scores = operands.inputs[1].shape
    row = 4 * boxes
    most = operands.options["max_detections"]
    rows = [1, 1, most, most, 1, most, max(operands.options["num_classes"], most), min(boxes, most)]
    return [boxes, 4 * row, 4 * scores[1] * scores[2], *(count * row for count in rows)]


# Refusals.


def mixed_weights(operands: Operands, slot: int = 0) -> str | None:
    source = operands.inputs[slot].type
    weights = operands.inputs[1].type
    allowed = {"INT8": ("INT8", "INT4"), "INT16": ("INT8",)}.get(source, (source,))
    return None if weights in allowed else f"of {source} with {weights} weights"


def _conversion(allowed: Callable[[str, str], bool]) -> Callable[[Operands], str | None]:
    def refusal(operands: Operands) -> str | None:
        source = operands.inputs[0].type
        result = operands.output.type
        return None if allowed(source, result) else f"from {source} to {result}"

    return refusal


def _decoding_refusal(operands: Operands) -> str | None:
    known = f"{_UP_TO_64} BOOL".split()
    return next((f"to {output.type}" for output in operands.outputs if output.type not in known), None)


def _concatenation_refusal(operands: Operands) -> str | None:
    output = operands.output
    parts = operands.inputs.values()
    if len(parts) > 10:
        return "of more than 10 inputs"
    if operands.options.get("FusedActivationFunction"):
        return "with an activation"
    rescales = output.type == "INT8" and any(part.quantization != output.quantization for part in parts)
    return "of inputs whose scale is not the output's" if rescales else None


def _each(kinds: str, kernel: Kernel) -> dict[str, Kernel]:
    return dict.fromkeys(kinds.split(), kernel)


_ALL_TWICE = (0, 1, OUTPUT)
_CONVOLUTION = Kernel(
    _FLOAT_8_16,
    28,
    56,
    buffers=channel_scales,
    scratch=unpacked_weights,
    reopens=_ALL_TWICE,
    refusal=mixed_weights,
)

KERNELS: dict[str, Kernel] = {
    # Windows and weights
    "CONV_2D": replace(_CONVOLUTION, overlap=_convolution_overlap),
    "DEPTHWISE_CONV_2D": replace(_CONVOLUTION, overlap=_channelwise_overlap),
    "TRANSPOSE_CONV": Kernel(
        _FLOAT_8_16,
        16,
        72,
        typed_by=2,
        buffers=channel_scales,
        scratch=transposed_sums,
        reopens=(1, 2, OUTPUT),
        refusal=lambda operands: mixed_weights(operands, 2),
    ),
    **_each("AVERAGE_POOL_2D MAX_POOL_2D", Kernel(_FLOAT_8_16, 40, 32, overlap=_channelwise_overlap)),
    "L2_POOL_2D": Kernel(_FLOAT, 40),
    "FULLY_CONNECTED": Kernel(
        _FLOAT_8_16, 5, 48, buffers=_dense_scales, scratch=unpacked_weights, refusal=mixed_weights
    ),
    "BATCH_MATMUL": Kernel(_FLOAT_8_16, 3, 16, buffers=_matmul_buffers),
    "SVDF": Kernel(_FLOAT_8, 8, 36, scratch=svdf_scratch, refusal=mixed_weights),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Kernel(
        _FLOAT_8_16, 16, 688, scratch=lambda operands: 4 * [operands.inputs[19].size], refusal=mixed_weights
    ),
    # One input
    **_each("NEG SQUARE SQRT EXP LOG SIN COS FLOOR CEIL ROUND", Kernel(_FLOAT)),
    **_each("RELU ABS RSQRT", Kernel(_FLOAT_8_16, data=28)),
    "RELU6": Kernel(_FLOAT_8_16, data=8),
    "LEAKY_RELU": Kernel(_FLOAT_8_16, 4, 24),
    "ELU": Kernel(_FLOAT_8, data=256),
    "HARD_SWISH": Kernel(_FLOAT_8, data=20),
    "LOGISTIC": Kernel(_FLOAT_8_16, data=16),
    "TANH": Kernel(_FLOAT_8_16, data=16, reopens=(0,)),
    "SOFTMAX": Kernel(_FLOAT_8_16, 4, 56, buffers=_only_for("INT16", 1026, 1026)),
    "LOG_SOFTMAX": Kernel(_FLOAT_8, buffers=_only_for("INT8", 28)),
    "L2_NORMALIZATION": Kernel(_FLOAT_8, 1, 4),
    "LOGICAL_NOT": Kernel("BOOL"),
    "ZEROS_LIKE": Kernel(_COMPARED),
    "CAST": Kernel(f"{_CAST} BOOL", 2, refusal=_conversion(lambda _, result: result in _CAST.split())),
    "QUANTIZE": Kernel(data=32, refusal=_conversion(lambda a, b: b in _QUANTIZATIONS.get(a, ()))),
    "DEQUANTIZE": Kernel("INT8 INT16 UINT8", data=32, refusal=_conversion(lambda _, b: b == "FLOAT32")),
    # Several inputs
    "ADD": Kernel(_UP_TO_32, 2, 60),
    "SUB": Kernel(_UP_TO_32, 2, 52),
    "MUL": Kernel(_UP_TO_32, 1, 36),
    "DIV": Kernel("FLOAT32 INT8 INT32", 1, 28),
    "SQUARED_DIFFERENCE": Kernel(_UP_TO_32, data=112),
    "PRELU": Kernel(_FLOAT_8_16, data=28),
    **_each("MAXIMUM MINIMUM", Kernel(_UP_TO_64)),
    **_each("FLOOR_DIV FLOOR_MOD", Kernel(_FLOAT)),
    **_each("LOGICAL_AND LOGICAL_OR", Kernel()),
    **_each("EQUAL NOT_EQUAL", Kernel(f"{_COMPARED} BOOL", data=32)),
    **_each("LESS LESS_EQUAL GREATER_EQUAL", Kernel(_COMPARED, data=32)),
    "GREATER": Kernel(_UP_TO_64, data=32),
    "SELECT_V2": Kernel(_FLOAT_8_16, data=1, typed_by=1),
    "ADD_N": Kernel(
        _FLOAT_8, buffers=_only_for("INT8", 40), scratch=lambda o: [_HOST_POINTER * len(o.inputs)]
    ),
    # Reductions
    **_each("MEAN SUM", Kernel(_FLOAT_8_16, 1, 44, scratch=_sums, reopens=_ALL_TWICE)),
    **_each("REDUCE_MAX REDUCE_MIN", Kernel(_FLOAT_8, 1, 44, scratch=_axes, reopens=_ALL_TWICE)),
    "REDUCE_ALL": Kernel("BOOL", 1, 44, scratch=_axes, reopens=(0, 1)),
    **_each("ARG_MAX ARG_MIN", Kernel(_FLOAT_8, 1)),
    "CUMSUM": Kernel(_FLOAT_8, 2, buffers=_only_for("INT8", 36)),
    # Moving elements
    **_each("RESHAPE SQUEEZE", Kernel(options=36)),
    **_each("EXPAND_DIMS TRANSPOSE", Kernel(_FLOAT_8_16)),
    "CONCATENATION": Kernel(f"{_UP_TO_64} BOOL", 8, 24, reopens=(0,), refusal=_concatenation_refusal),
    "PACK": Kernel(_UP_TO_64, 8),
    "UNPACK": Kernel(_UP_TO_32, 8),
    "SPLIT": Kernel(_UP_TO_32, 4, typed_by=1),
    "SPLIT_V": Kernel(_UP_TO_32, 4),
    "SLICE": Kernel(f"{_UP_TO_32} BOOL"),
    "STRIDED_SLICE": Kernel(f"{_UP_TO_32} BOOL", 24, 84),
    "DYNAMIC_UPDATE_SLICE": Kernel(_UP_TO_32),
    "PAD": Kernel(_UP_TO_32, data=56, overlap=pad_overlap),
    "PADV2": Kernel(_UP_TO_32, data=56),
    "MIRROR_PAD": Kernel(_FLOAT_8, 1, 20, scratch=lambda o: 2 * [4 * len(o.inputs[0].shape)]),
    "GATHER": Kernel(_FLOAT_8, 8),
    **_each("GATHER_ND BATCH_TO_SPACE_ND", Kernel(_FLOAT_8)),
    "EMBEDDING_LOOKUP": Kernel(_FLOAT_8, typed_by=1, buffers=lambda _: [8]),
    "SPACE_TO_BATCH_ND": Kernel(_FLOAT_8, data=4),
    **_each("SPACE_TO_DEPTH DEPTH_TO_SPACE", Kernel(_FLOAT_8, 4)),
    "RESIZE_BILINEAR": Kernel(_FLOAT_8, 2),
    "RESIZE_NEAREST_NEIGHBOR": Kernel(_FLOAT_8_16, 2),
    "REVERSE_V2": Kernel(f"{_UP_TO_64} UINT8 BOOL"),
    "FILL": Kernel("FLOAT32 INT8 INT32", typed_by=1),
    "BROADCAST_TO": Kernel(),
    "BROADCAST_ARGS": Kernel("INT32 INT64"),
    "SHAPE": Kernel(options=1),
    # Control flow and variables
    **_each("IF WHILE", Kernel(options=8, data=8)),
    "CALL_ONCE": Kernel(options=4, data=8),
    "VAR_HANDLE": Kernel(options=8, data=4),
    **_each("READ_VARIABLE ASSIGN_VARIABLE", Kernel()),
    # Custom operators that come with TFLite Micro
    ETHOS_U: Kernel(data=12, buffers=_address_tables),
    "CIRCULAR_BUFFER": Kernel("INT8", data=8),
    "TFLM_DECODE": Kernel(buffers=_decoders, refusal=_decoding_refusal),
    "TFLite_Detection_PostProcess": Kernel(_FLOAT, data=112, scratch=_detection_scratch),
    "SignalDelay": Kernel("INT16", data=20, buffers=_delay_lines),
    **_each("SignalEnergy SignalWindow", Kernel("INT16", data=8)),
    "SignalFftAutoScale": Kernel("INT16"),
    "SignalFilterBank": Kernel("UINT32", data=36, state=lambda o: [8 * (o.options["num_channels"] + 1)]),
    "SignalFilterBankLog": Kernel("UINT32", data=8),
    "SignalFilterBankSpectralSubtraction": Kernel(
        "UINT32", data=44, state=lambda o: [4 * o.options["num_channels"]]
    ),
    "SignalFilterBankSquareRoot": Kernel("UINT64"),
    "SignalFramer": Kernel("INT16", data=28, buffers=_frames),
    "SignalIrfft": Kernel("FLOAT32 INT16 INT32", data=24, state=_inverse_fft_tables),
    "SignalOverlapAdd": Kernel("FLOAT32 INT16", data=24, buffers=_overlap_add_rows),
    "SignalPCAN": Kernel("UINT32", data=4),
    "SignalRfft": Kernel(
        "FLOAT32 INT16 INT32",
        data=32,
        state=_fft_tables,
        scratch=lambda o: [o.options["fft_length"] * o.inputs[0].item_size],
    ),
    "SignalStacker": Kernel("INT16", data=36, state=_stack),
}

REFERENCE = Build("reference", KERNELS, "tensorflow/tflite-micro 90b983c")
