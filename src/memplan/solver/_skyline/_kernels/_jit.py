"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])
# A NumPy record, or an array of them, whose fields compiled code reads as attributes.
Record: TypeAlias = Any
Records: TypeAlias = Any

# Kernels allocate nothing, and without reference counts a call to a small function costs nothing either.
_OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def inner(function: Function) -> Function:
    """A function that only other kernels call."""
    return cast(Function, njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def entry(function: Function) -> Function:
    """A function that Python calls. It is cached on disk with all that it calls."""
    # Numba would notice an edit to this function's file only, so the cache is named after all of them.
    function.__qualname__ += f"_{_SOURCES:08x}"
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        return cast(Function, njit(**_OPTIONS)(function))
