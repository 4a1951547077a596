"""The savings table of docs/tflite.md: ``python benchmarks/tflite_savings.py FOLDER_OF_MODELS``.

Every size is one that the real interpreter reported, after a check that both models compute the same.
"""

import sys
import time
from pathlib import Path

from memplan import InputError
from memplan.integrations.models import plan_model

FLAGS = {
    "Offsets": {},
    "`--reorder --in-place`": {"reorder": True, "in_place": True},
    "And `--overlap`": {"reorder": True, "in_place": True, "overlap": True},
}
COLUMNS = ["Model", "Built-in head", *FLAGS, "Head saved", "Whole arena", "Arena saved"]


def saved(before: int, after: int) -> str:
    return f"{1 - after / before:.1%}" if after != before else "none"


def measure(path: Path) -> tuple[list[str], float]:
    """A row of the table, and the longest that one plan took. A head not proven optimal gets a star."""
    heads, longest = [], 0.0
    for flags in FLAGS.values():
        started = time.perf_counter()
        planned = plan_model(path, **flags)
        longest = max(longest, time.perf_counter() - started)
        found = planned.verify()
        heads.append(f"{found.head[1]:,}{'' if planned.result.status == 'optimal' else '*'}")
    arena = ["{:,} to {:,}".format(*found.arena), saved(*found.arena)]
    return [f"`{path.stem}`", f"{found.head[0]:,}", *heads, saved(*found.head), *arena], longest


def main(folder: Path) -> None:
    print("|", " | ".join(COLUMNS), "|")
    print("|---" + "|--:" * (len(COLUMNS) - 1) + "|")
    times, notes = {}, []
    for path in sorted(folder.glob("*.tflite")):
        try:
            row, times[path.stem] = measure(path)
        except InputError as error:
            notes.append(f"Left out: {error}")
        else:
            print("|", " | ".join(row), "|", flush=True)
    if not times:
        sys.exit(f"{folder} holds no model that the interpreter runs")
    slowest = max(times, key=times.get)
    print("", *notes, f"The slowest plan took {times[slowest]:.1f} s, for {slowest}.", sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
