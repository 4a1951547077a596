"""Printing in which users' names stay text."""

import json
from typing import Any

from rich.console import Console

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(text: str) -> str:
    """``text`` with control characters spelt out, so that a terminal shows them and does not obey them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))
