"""The front end for ONNX models."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from memplan.formats import COptions, naming
from memplan.frontends import Model, ModelOptions, PlannedModel, SavedPlan
from memplan.graph._internal import with_scratch
from memplan.model import require
from memplan.solver import Solving

if TYPE_CHECKING:
    from memplan.frontends.onnx._graph import OnnxFile


class OnnxFrontEnd(Model):
    takes = frozenset({"dims"})

    def __init__(self, path: Path, options: ModelOptions, file: OnnxFile) -> None:
        super().__init__(path, options, with_scratch(file.graph, options.scratch))
        self.file = file

    @classmethod
    def read(cls, path: Path, options: ModelOptions) -> Self:
        require("onnx", extra="onnx")
        from memplan.frontends.onnx._graph import OnnxFile

        return cls(path, options, OnnxFile(path, options.dims or {}))

    def plan(self, starts: Sequence[SavedPlan], solving: Solving) -> PlannedModel:
        return OnnxPlan(**vars(super().plan(starts, solving)))


class OnnxPlan(PlannedModel):
    _model: OnnxFrontEnd

    def _write(self, path: Path, options: COptions) -> list[Path]:
        """C source has the weights as linked parameters."""
        if path.suffix.lower() not in (".h", ".c") or self.result.plan is None:
            return super()._write(path, options)
        from memplan.frontends.onnx._linking import write_with_weights

        with naming(self._model.path):
            return write_with_weights(path, self._model.file, self.problem, self.result.plan, options)
