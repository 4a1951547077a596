"""Model files on the command line."""

from dataclasses import dataclass
from pathlib import Path

from memplan.cli._job import Job
from memplan.formats._dispatch import read

MODEL_SUFFIXES = (".tflite", ".onnx")


@dataclass(frozen=True)
class ModelOptions:
    """Each field is a flag of the commands that take model files."""


def open_model(path: Path, options: ModelOptions) -> Job:
    return Job(read(path))
