"""Reading a file within a limit, and naming it in errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from memplan.model._errors import InputError

FilePath = str | PathLike[str]

MAX_FILE_BYTES = 2**30


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Put the file's name before the message of an :class:`InputError`, unless it is there already."""
    try:
        yield
    except InputError as error:
        if not str(error).startswith(f"{path}: "):
            error.args = (f"{path}: {error}",)
        raise


def read_bytes(path: FilePath, limit: int = MAX_FILE_BYTES) -> bytes:
    path = Path(path)
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InputError("it is not a regular file")
        if size > limit:
            raise InputError(f"the file has {size:,} bytes; the limit is {limit:,}")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None


def read_text(path: FilePath) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
