"""Solve the instances that are not yet proven again, and keep whatever beats best/ and index.csv.

python instances/improve.py [SECONDS]
"""

import csv
import sys
from pathlib import Path

import memplan

HERE = Path(__file__).parent


def improve(row: dict[str, str], seconds: float) -> None:
    problem = memplan.read(HERE / row["file"])
    saved = HERE / "best" / f"{Path(row['file']).stem}.json"
    start = memplan.read_plan(saved, problem) if saved.exists() else None
    result = memplan.solve(problem, time_limit=seconds, warm_start=start)
    print(row["file"], result)
    if result.objective is None or (start and result.lower_bound < int(row["lower_bound"])):
        return
    memplan.write(saved, problem, result)
    best_known = row["planted_optimum"] or result.objective
    row |= {"lower_bound": str(result.lower_bound), "best_plan": str(result.objective)}
    row |= {"buffers": str(len(problem.buffers)), "best_known": str(best_known)}


def main(seconds: float = 10) -> None:
    with (HERE / "index.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        if not row["best_plan"] or row["best_plan"] != row["lower_bound"]:
            improve(row, seconds)
            with (HERE / "index.csv").open("w", newline="") as file:
                writer = csv.DictWriter(file, list(row), lineterminator="\n")
                writer.writeheader()
                writer.writerows(rows)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
