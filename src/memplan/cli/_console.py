"""Printing in which users' names stay text."""

import json
from typing import Any

from rich.console import Console

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))
