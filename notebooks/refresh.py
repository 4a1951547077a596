"""Run notebooks and store their outputs in place: ``python notebooks/refresh.py [NOTEBOOK...]``."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parent


def missing_need(notebook: nbformat.NotebookNode) -> str | None:
    """Why ``notebook`` cannot run here, going by the ``memplan`` entry of its metadata."""
    declared = notebook.metadata.get("memplan", {})
    if absent := [module for module in declared.get("needs", ()) if find_spec(module) is None]:
        return f"it needs {', '.join(absent)}"
    if declared.get("corpus") and not os.environ.get("MEMPLAN_CORPUS"):
        return "MEMPLAN_CORPUS does not name the corpus folder"
    return None


def run(notebook: nbformat.NotebookNode, folder: Path) -> None:
    """Replace the outputs of ``notebook`` by running it in ``folder``. An error in a cell is raised."""
    client = NotebookClient(notebook, timeout=300, record_timing=False, coalesce_streams=True)
    client.execute(cwd=str(folder))


def main(paths: list[Path]) -> None:
    import memplan
    from memplan.study import generate

    # The first search compiles its kernels and says so, which should not end up in a notebook.
    memplan.solve(generate("tiling", 20), method="search")
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        if reason := missing_need(notebook):
            print(f"{path.name}: skipped, {reason}")
            continue
        run(notebook, path.parent)
        nbformat.write(notebook, path)
        print(f"{path.name}: refreshed")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]] or sorted(FOLDER.glob("*.ipynb")))
