"""Importing a library that only an extra installs."""

from importlib import import_module
from types import ModuleType

from memplan.model._errors import InputError


def require(module: str, *, extra: str) -> ModuleType:
    """Import ``module``, or raise an :class:`InputError` that says which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f'Install it from a clone of memplan with: pip install ".[{extra}]"'
        ) from error
