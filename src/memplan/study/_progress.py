"""The progress bar of a comparison."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(total: int, done: int, *, shown: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each run. The bar goes to standard error, if someone is watching it."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    watched = console.is_terminal or console.is_jupyter
    columns = ("runs", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    if not (shown and watched):
        yield lambda: None
        return
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda: bar.advance(task)
