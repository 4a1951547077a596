"""Long runs, scale, and how well the time limit holds: ``python benchmarks/limits.py``."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from common import EASIER_MINIMALLOC, corpus_files, disguised, publish
from peers import WORKERS, run_memplan, warm_up

import memplan
from memplan.study import generate

FILES = corpus_files("minimalloc/*.csv", "traces/*.csv", "synthetic/*")


def many_seeds() -> None:
    rows = []
    for name, letters, seeds in (
        ("A-K without D and J", EASIER_MINIMALLOC, 20),
        ("D", "D", 20),
        ("J", "J", 8),
    ):
        runs = [
            (problem := disguised(FILES[letter], seed), run_memplan(problem, 60, seed))
            for letter in letters
            for seed in range(seeds)
        ]
        proven = sum(memplan.objective(problem, run.plan) == run.lower_bound for problem, run in runs)
        times = [run.seconds for _, run in runs]
        rows.append([name, f"{proven} of {len(runs)}", f"{median(times):.3g} s", f"{max(times):.3g} s"])
    publish("seeds", ["Instances", "Proven in 60 s", "Median run", "Slowest run"], rows)


def write_trace(path: Path, buffers: int) -> None:
    problem = generate("trace", buffers)
    rows = (f"{b.name},{b.lifetime[0]},{b.lifetime[1]},{b.size}\n" for b in problem.buffers)
    path.write_text("id,lower,upper,size\n" + "".join(rows))


def solve_trace(path: Path) -> list[float]:
    warm_up(run_memplan)
    started = time.perf_counter()
    problem = memplan.read(path)
    reading = time.perf_counter() - started
    result = memplan.solve(problem, time_limit=0, workers=WORKERS)
    first = reading + next(step.seconds for step in result.history if step.objective)
    memplan.validate(problem, result.plan)
    total, gigabytes = time.perf_counter() - started, resource.getrusage(0).ru_maxrss / 1e6
    return [reading, first, total, result.gap, gigabytes]


def scale() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for buffers in (100_000, 1_000_000):
            pool.submit(write_trace, path := Path(folder, "trace.csv"), buffers).result()
            runs = [pool.submit(solve_trace, path).result() for _ in range(3)]
            *seconds, gap, gigabytes = map(median, zip(*runs, strict=True))
            rows.append(
                [f"{buffers:,}", *(f"{s:.3g} s" for s in seconds), f"{gap:.3%}", f"{gigabytes:.2f} GB"]
            )
    publish(
        "scale", ["Buffers", "Read", "First plan", "Returned and validated again", "Gap", "Peak memory"], rows
    )


def punctuality() -> None:
    problems = [
        disguised(FILES[name], 0)
        for name in ("tiling_400", "aligned_200", "parallel_400", "two_pools_80", "S_1")
    ]
    rows = []
    for limit in (0.5, 1, 3):
        late = {
            method: max(
                run_memplan(problem, limit, 0, method).seconds - limit
                for problem in problems
                if method != "cpsat" or len(problem.buffers) < 1000
            )
            for method in ("auto", "search", "cpsat")
        }
        rows.append([f"{limit} s", *(f"{max(0, seconds):.3f} s" for seconds in late.values())])
    publish("punctuality", ["Limit", "`auto`", "`search`", "`cpsat`"], rows)


if __name__ == "__main__":
    scale()
    warm_up(run_memplan)
    many_seeds()
    punctuality()
