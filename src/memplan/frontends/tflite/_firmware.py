"""Planned models as C++ source, with the header that firmware includes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from memplan.formats import check_companion, write_bytes, write_sources
from memplan.frontends._embedded import array_rows
from memplan.frontends.tflite._arena import ALIGNMENT, ArenaSize
from memplan.frontends.tflite._model import TfliteModel
from memplan.frontends.tflite.targets import WITH_ARDUINO_LIBRARY
from memplan.model import InputError, distinct

SOURCE_SUFFIXES = (".cc", ".cpp")

# The methods of MicroMutableOpResolver whose names are not the operator's in camel case.
_METHODS: Mapping[str, str] = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "ethos-u": "EthosU",
}


def holds_model(path: Path) -> bool:
    """Whether an output of this name is a model, and not a plan alone."""
    return path.suffix.lower() in (".tflite", *SOURCE_SUFFIXES)


def check_header(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse a source file whose header could not be written beside it."""
    header = path.with_suffix(".h")
    if not re.fullmatch(r'[^"\\\x00-\x1f]+', header.name):
        raise InputError("a C source file cannot include a header of that name")
    for each in inputs:
        if header.resolve() == each.resolve():
            raise InputError(f"its header would replace the input, {each}; choose another name")
    check_companion(header)


def write_models(path: Path, models: Sequence[TfliteModel], arena: ArenaSize) -> None:
    """Write a model as ``.tflite``, or models that share ``arena`` as source with a header, all or none."""
    if path.suffix.lower() not in SOURCE_SUFFIXES:
        write_bytes(path, models[0].contents.data)
        return
    header = path.with_suffix(".h")
    namespace = _identifier(f"{path.stem}_tflite")
    # Several models each get a namespace of their own, inside the file's.
    names = [_identifier(name) for name in distinct(_identifier(f"{model.name}_model") for model in models)]
    scopes = [f"{namespace}::{name}" for name in names] if len(models) > 1 else [namespace]
    source = [f'#include "{header.name}"']
    for scope, model in zip(scopes, models, strict=True):
        rows = array_rows(model.contents.data)
        source += ["", f"alignas({ALIGNMENT}) const unsigned char {scope}::kModel[] = {{\n{rows}}};"]
    write_sources(path, {path: source, header: _header(namespace, names, models, arena)})


def resolver_method(kind: str) -> str:
    """What follows ``Add`` in the name of the resolver's method for one of TFLite Micro's operators."""
    return _METHODS.get(kind) or (
        kind.removeprefix("Signal") if "Signal" in kind else kind.title().replace("_", "")
    )


def _header(
    namespace: str, names: list[str], models: Sequence[TfliteModel], arena: ArenaSize
) -> Iterator[str]:
    target = models[0].target
    yield f"// For the target {target.name}, as built by GCC from:"
    runtimes = dict.fromkeys(build.runtime for build in target.builds)
    yield from (f"//   {runtime}" for runtime in runtimes)
    yield f"#ifndef {namespace.upper()}_H_"
    yield f"#define {namespace.upper()}_H_"
    yield "\n#include <stddef.h>\n"
    yield from _build_checks(models)
    yield f"\nnamespace {namespace} {{\n"
    yield f'constexpr char kTarget[] = "{target.name}";'
    yield f'constexpr char kRuntime[] = "{target.builds[0].runtime}";\n'
    for name, model in zip(names, models, strict=True):
        declarations = "\n".join(_model_declarations(model))
        yield (
            f"namespace {name} {{\n{declarations}\n}}  // namespace {name}\n"
            if names[1:]
            else f"{declarations}\n"
        )
    yield from _arena_declarations(namespace, arena, len(models))
    yield from _resolver_declarations(models)
    yield f"\n}}  // namespace {namespace}\n\n#endif"


def _build_checks(models: Sequence[TfliteModel]) -> Iterator[str]:
    target = models[0].target
    signs = list(target.wrong_builds)
    if any(model.stored_offsets and model.builds_left_out for model in models):
        signs.append(WITH_ARDUINO_LIBRARY)
    yield "// With other kernels the arena is another size, and the results can be wrong with no error."
    yield "// To try the model there all the same, define MEMPLAN_SKIP_BUILD_CHECK."
    yield "#ifndef MEMPLAN_SKIP_BUILD_CHECK"
    yield "#ifdef __has_include"
    yield '#if __has_include("tensorflow/lite/core/c/common.h")'
    yield "#define MEMPLAN_SEES_TFLM"
    yield "#endif"
    yield "#endif"
    for condition, description in signs:
        yield f"#if {condition}"
        yield f'#error "This model was planned for the target {target.name}, but is built {description}."'
        yield "#endif"
    yield "#endif"


def _model_declarations(model: TfliteModel) -> Iterator[str]:
    nodes = [node for body in model.contents.bodies for node in body.nodes]
    variables = {(node.container, node.variable) for node in nodes if node.variable is not None}
    yield "// For tflite::GetModel."
    yield f"alignas({ALIGNMENT}) extern const unsigned char kModel[];"
    yield f"constexpr size_t kModelSize = {len(model.contents.data)};"
    main = model.contents.bodies[0]
    for side, numbers in ("Input", main.inputs), ("Output", main.outputs):
        scales = [main.tensors[number].quantization or (0.0, 0) for number in numbers]
        if any(scale for scale, _ in scales) and all(math.isfinite(scale) for scale, _ in scales):
            yield f"\n// An {side.lower()}'s value is scale * (stored - zero point). Floats have scale 0."
            yield f"constexpr float k{side}Scales[] = {{{', '.join(f'{scale!r}f' for scale, _ in scales)}}};"
            yield f"constexpr int k{side}ZeroPoints[] = {{{', '.join(str(zero) for _, zero in scales)}}};"
    yield "\n// For tflite::MicroResourceVariables::Create."
    yield f"constexpr int kResourceVariableCount = {len(variables)};"


def _arena_declarations(namespace: str, arena: ArenaSize, models: int) -> Iterator[str]:
    if models > 1:
        yield "// The models share one tflite::MicroAllocator. Call AllocateTensors() in the order above."
    if arena.unknown:
        yield f"// This is a minimum: add what is needed for {', '.join(map(_as_comment, arena.unknown))}."
    if arena.split:
        yield f"// On a 32-bit device. Align both to {ALIGNMENT} bytes, and put the head in fast memory:"
        yield "// tflite::MicroAllocator::Create(tail, kTailArenaSize, head, kHeadArenaSize)"
        yield f"constexpr size_t kHeadArenaSize = {arena.head};"
        yield f"constexpr size_t kTailArenaSize = {arena.tail};"
        return
    yield f"// On a 32-bit device: {arena.head} bytes of head, {arena.tail} of tail, and room for start-up."
    yield f"// Declare the arena as: alignas({ALIGNMENT}) uint8_t arena[{namespace}::kTensorArenaSize];"
    yield f"constexpr size_t kTensorArenaSize = {arena.size};"


def _resolver_declarations(models: Sequence[TfliteModel]) -> Iterator[str]:
    kinds = sorted({kind for model in models for kind in model.contents.kinds})
    yield "\n// For tflite::MicroMutableOpResolver<kOperatorCount>."
    yield f"constexpr unsigned int kOperatorCount = {len(kinds)};"
    yield "\n// Returns whether all were added."
    yield "template <typename Resolver>"
    yield "bool RegisterOperators(Resolver& resolver) {"
    yield "  int failures = 0;"
    for kind in kinds:
        if kind in models[0].target.builds[0].kernels:
            yield f"  failures += resolver.Add{resolver_method(kind)}() != 0;"
        else:
            yield f"  // Register your own kernel for {_as_comment(kind)}."
    yield "  return failures == 0;"
    yield "}"


def _identifier(text: str) -> str:
    return re.sub(r"^(?=[\d_])", "model_", re.sub(r"[\W_]+", "_", text, flags=re.ASCII))


def _as_comment(text: str) -> str:
    """A line break or a backslash would let a name from the file out of its comment."""
    return re.sub(r"[^\w .:-]", "_", text, flags=re.ASCII)
