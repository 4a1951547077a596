"""C output for an ONNX model, with its weights as linked parameters."""

import warnings
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import helper, numpy_helper

from memplan.formats import COptions, write
from memplan.frontends import with_header
from memplan.frontends.onnx._file import failing_as
from memplan.frontends.onnx._graph import OnnxFile
from memplan.model import InputError, LinkedParam, MemplanWarning, Plan, Problem, columns_of, link

# A byte of data takes five of C source, and far more of the compiler's memory.
MAX_LINKED_BYTES = 2**27


def write_with_weights(
    output: Path, file: OnnxFile, problem: Problem, plan: Plan, options: COptions
) -> list[Path]:
    """Returns the files that it wrote."""
    # A weight that was counted has a place in a pool already, which the program must fill.
    names = [name for name in file.weights if name not in columns_of(problem).positions]
    if (size := _bytes_to_compute(file, names)) > MAX_LINKED_BYTES:
        reason = f"the weights take {size:,} bytes, and the limit for C source is {MAX_LINKED_BYTES:,}"
        if output.suffix.lower() == ".c":
            raise InputError(f"{reason}; ask for a .h file to get the header alone")
        warnings.warn(f"{reason}; only the header is written", MemplanWarning, stacklevel=2)
        names = []
    values = file.constants.values(names)
    parameters = [_parameter(file, name, id, values[name]) for id, name in enumerate(names)]
    linked = link(problem, parameters)
    whole_plan = Plan({**_back_to_back(linked, len(problem.buffers)), **plan.placements})
    write(output, linked, whole_plan, **options | {"parameters": parameters})
    if parameters and output.suffix.lower() == ".h":
        return [output, output.with_suffix(".c")]
    return with_header(output)


def _bytes_to_compute(file: OnnxFile, names: list[str]) -> int:
    """The linked weights, and the constants computed on the way to them."""
    if unknown := [name for name in names if file.sizes.type_of(name) is None]:
        raise InputError(
            f"the constant {unknown[0]!r} has no size that ONNX can infer, so it cannot be linked"
        )
    steps = [name for node in file.constants.nodes_behind(names) for name in node.output if name]
    return sum(
        type_.nbytes for name in dict.fromkeys([*names, *steps]) if (type_ := file.sizes.type_of(name))
    )


def _parameter(file: OnnxFile, name: str, id: int, value: NDArray[Any]) -> LinkedParam:
    """The bytes as ONNX stores them, which packs the types narrower than a byte."""
    with failing_as(f"the constant {name!r} is corrupt"):
        dtype = helper.tensor_dtype_to_np_dtype(file.sizes.element_of(name))
        return LinkedParam(name, id, numpy_helper.from_array(value.astype(dtype, copy=False)).raw_data)


def _back_to_back(linked: Problem, first: int) -> dict[str, tuple[str, int]]:
    """Places for the buffers from ``first`` on. Constants all conflict, so there is nothing to search for."""
    places: dict[str, tuple[str, int]] = {}
    end = 0
    for buffer in linked.buffers[first:]:
        if buffer.alias:
            places[buffer.name] = places[buffer.alias.of]
        else:
            end += -end % buffer.alignment
            places[buffer.name] = linked.candidate_pools(buffer)[0], end
            end += buffer.size
    return places
