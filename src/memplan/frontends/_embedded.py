"""A model file as an array of bytes in C or C++ source, such as ``xxd -i`` writes.

A model is known by its flatbuffer identifier, which is its bytes 4 to 7.
"""

import re
from pathlib import Path
from typing import NamedTuple

from memplan.formats import as_text
from memplan.model import InputError

ARRAY_SUFFIXES = (".cc", ".cpp", ".c", ".h")

_BYTES_PER_LINE = 16
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_BLOCK = re.compile(r"[^{}]+")


class Embedded(NamedTuple):
    """A model's bytes, with the source text before and after the list of them."""

    before: str
    data: bytes
    after: str


def holds_array(source: bytes, identifier: bytes) -> bool:
    return bool(_arrays(_text(source), identifier))


def read_array(source: bytes, identifier: bytes, what: str) -> Embedded:
    """The one array with that identifier; a bare list of bytes will do. Errors call the model ``what``."""
    text = _text(source)
    arrays = _arrays(text, identifier)
    if len(arrays) != 1:
        held = f"{len(arrays)} {what}s" if arrays else f"no {what}"
        raise InputError(f"it holds {held} as an array of bytes, such as xxd -i writes; it must hold one")
    [array] = arrays
    try:
        data = _numbers(array[0].rstrip().removesuffix(",").split(","))
    except ValueError as error:
        raise InputError(
            f"the array of the model has something that is not a byte: {str(error)[:100]}"
        ) from None
    return Embedded(text[: array.start()], data, text[array.end() :])


def array_rows(data: bytes) -> str:
    """The lines that go between an array's braces."""
    rows = (data[start : start + _BYTES_PER_LINE] for start in range(0, len(data), _BYTES_PER_LINE))
    return "".join(f"    0x{row.hex(' ').replace(' ', ', 0x')},\n" for row in rows)


def with_header(path: Path) -> list[Path]:
    """The files that are written for this name: C or C++ source comes with its header."""
    is_source = path.suffix.lower() in (".c", ".cc", ".cpp")
    return [path, path.with_suffix(".h")] if is_source else [path]


def _text(source: bytes) -> str:
    with as_text(source) as stream:
        return stream.read()


def _arrays(text: str, identifier: bytes) -> list[re.Match[str]]:
    # Comments become blanks of the same length, so that a match's place is its place in the text.
    code = _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
    return [block for block in _BLOCK.finditer(code) if _identifier(block[0]) == identifier]


def _identifier(block: str) -> bytes | None:
    try:
        return _numbers(block.split(",", 8)[4:8])
    except ValueError:
        return None


def _numbers(items: list[str]) -> bytes:
    return bytes(int(item, 0) for item in items)
