"""Choosing a front end by a file's suffix. Each is imported when first used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from memplan import formats, frontends
from memplan.formats import FilePath, naming
from memplan.frontends._embedded import ARRAY_SUFFIXES, holds_array
from memplan.frontends._options import TFLITE_OPTIONS, ModelOptions
from memplan.model import InputError, Plan, Problem, SpillPlan

if TYPE_CHECKING:
    from memplan.formats import Dump
    from memplan.frontends._protocol import Model


def _tflite() -> type[Model]:
    from memplan.frontends.tflite._frontend import TfliteFrontEnd

    return TfliteFrontEnd


def _onnx() -> type[Model]:
    from memplan.frontends.onnx._frontend import OnnxFrontEnd

    return OnnxFrontEnd


def _pytorch() -> type[Model]:
    from memplan.frontends.pytorch._frontend import PytorchFrontEnd

    return PytorchFrontEnd


# What imports each front end, and the suffixes of the files that it reads.
FRONT_ENDS = {
    _tflite: (".tflite", *ARRAY_SUFFIXES),
    _onnx: (".onnx",),
    _pytorch: (".pt2",),
}
MODEL_SUFFIXES = tuple(suffixes[0] for suffixes in FRONT_ENDS.values())

# The options that only some formats take, and why the others refuse them.
_REFUSALS = {
    "dims": "dimensions can only be given for .onnx and .pt2 models",
    "verify": "only a .tflite or .pte model can be verified",
    **dict.fromkeys(TFLITE_OPTIONS, "it is for TFLite Micro models"),
}


def is_model(path: Path) -> bool:
    """Whether the file is a model with an operator graph."""
    return any(path.suffix.lower() in suffixes for suffixes in FRONT_ENDS.values()) and not is_program(path)


def is_program(path: Path) -> bool:
    """Whether the file is an ExecuTorch program: a dump whose plan can be written back."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        # Source that cannot be read is left to the TFLite front end, which says what is wrong.
        with suppress(InputError):
            return holds_array(formats.read_bytes(path), b"ET12")
    return path.suffix.lower() == ".pte"


def is_dump(path: Path) -> bool:
    """Whether the file is named neither as a problem nor as a model. A dump may have any other name."""
    return not is_model(path) and path.suffix.lower() not in formats.READ_SUFFIXES


def read_dump(path: FilePath) -> Dump:
    """The buffers and the plan in XLA's buffer assignment, IREE's log or PyTorch's CUDA memory snapshot.

    The contents tell which it is. Reading a snapshot runs no code, although it is a pickle. An ExecuTorch
    program, as a ``.pte`` file or a C array, is read as a dump too.

    Raises
    ------
    InputError
        If the file is none of these, is damaged, or holds a plan that is not valid as memplan reads it.
    """
    if is_program(Path(path)):
        return frontends.executorch.ProgramFile(Path(path)).arenas.dump
    return formats.read_dump(path, [*formats.READ_SUFFIXES, *MODEL_SUFFIXES, ".pte"])


def open_model(path: Path, options: ModelOptions) -> Model:
    """Read a model file. An option that its front end does not take is an :class:`InputError`."""
    with naming(path):
        front_end = front_end_of(path)
        for name in options.given():
            if name in _REFUSALS and name not in front_end.takes:
                raise InputError(f"the {path.suffix} format does not take `{name}`: {_REFUSALS[name]}")
        return front_end.read(path, options)


def read(
    path: FilePath,
    *,
    dims: Mapping[str, int] | None = None,
    scratch: Mapping[str, int | Sequence[int]] | None = None,
    target: str | None = None,
    keep: Sequence[str] = (),
) -> Problem:
    """The problem in a CSV, JSON or model file, told apart by the suffix, or in a compiler's dump.

    A model's operators keep their order, and share nothing. The keywords are only for models, and
    :class:`memplan.integrations.models.ModelKeywords` explains them.
    """
    options = ModelOptions(dims=dims, scratch=scratch, target=target, keep=keep)
    path = Path(path)
    if not is_model(path):
        if given := next(options.given(), None):
            raise InputError(f"{path}: `{given}` is only for model files")
        return read_dump(path).problem if is_dump(path) else formats.read(path)
    from memplan.graph import to_problem

    return to_problem(open_model(path, options).graph)


def read_plan(path: FilePath, problem: Problem) -> Plan | SpillPlan:
    """The plan for ``problem`` in a file. It may be wrong; :func:`memplan.validate` judges it.

    A file that was saved from :func:`memplan.spill` gives a :class:`SpillPlan`.
    """
    spilled = formats.read_spill_plan(path, problem) if len(problem.pools) > 1 else None
    return (spilled and spilled[0]) or read_static_plan(path, problem)


def read_static_plan(path: FilePath, problem: Problem) -> Plan:
    """As :func:`read_plan`, but a plan that spills is an :class:`InputError`."""
    path = Path(path)
    if is_program(path):
        with naming(path):
            return frontends.executorch.ProgramFile(path).plan_for(problem)
    if not is_model(path):
        return formats.read_plan(path, problem)
    with naming(path):
        return front_end_of(path).read_plan(path, problem)


def front_end_of(path: Path) -> type[Model]:
    if is_program(path):
        raise InputError("an ExecuTorch program holds instructions and offsets, but no operator graph")
    for load, suffixes in FRONT_ENDS.items():
        if path.suffix.lower() in suffixes:
            return load()
    raise InputError(f"a model's name must end in {' or '.join(MODEL_SUFFIXES)}")
