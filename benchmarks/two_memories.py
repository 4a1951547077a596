"""Traffic and gaps with a small fast pool: the tables of docs/evidence/two-memories.md.

``python benchmarks/two_memories.py [TABLE...]`` makes the tables that are named, or else all of them:
``traces``, ``long``, ``scale`` and ``large``. None takes more than about two minutes.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from random import Random

from common import corpus_files, publish

import memplan
from memplan import Buffer, Pool, Problem, Result, SpillResult
from memplan.analysis import PricedProblem

PAGE = Path(__file__).parent.parent / "docs/evidence/two-memories.md"
WORKERS = 2
TRACE_SECONDS = 4
LONG_SECONDS = 10
BASELINES = ("furthest-next-use", "least-recently-used")


def two_pools(capacity: int) -> list[Pool]:
    return [Pool("sram", capacity, cost=0), Pool("dram", cost=0, access_cost=1)]


def chain(count: int, reach: int, constrained: bool = False) -> Problem:
    """Each buffer is read by the next step, and most steps also read one up to ``reach`` steps back."""
    random = Random(0)
    uses = [{step, step + 1} for step in range(count)]
    for step in range(2, count):
        if random.random() < 0.9:
            uses[max(0, step - random.randint(2, reach))].add(step)
    buffers: list[Buffer] = []
    for step, steps in enumerate(uses):
        buffer = Buffer(f"b{step}", random.randint(500, 4000), (step, max(steps) + 1), uses=steps)
        if constrained:
            if buffers and len(uses[step - 1]) == 2 and random.random() < 0.5:
                buffer = replace(buffer, size=buffers[-1].size, alias=buffers[-1].name)
            else:
                pin = 0 if step % 50 == 0 else None
                buffer = replace(buffer, alignment=random.choice([1, 16, 64, 256]), offset=pin)
        buffers.append(buffer)
    peak = memplan.clique_bound(Problem([replace(buffer, offset=None) for buffer in buffers])).bound or 0
    return Problem(buffers, two_pools(peak * 6 // 10))


def megabytes(result: Result | SpillResult) -> str:
    return (
        "no plan"
        if result.objective is None
        else f"{result.objective / 1e6:,.{1 if result.objective >= 1e7 else 2}f}"
    )


def with_gap(result: Result | SpillResult) -> str:
    if result.gap is None:
        return megabytes(result)
    return f"{megabytes(result)} ({'optimal' if result.status == 'optimal' else f'{result.gap:.2%}'})"


def trace_rows() -> Iterator[list[str]]:
    yield ["Trace", "Static", "Spilled", "Staged", "Furthest next use", "Least recently used"]
    for name, path in corpus_files("traffic/*.json").items():
        problem = memplan.read(path)
        static = memplan.solve(problem, time_limit=TRACE_SECONDS, workers=WORKERS)
        spilled = [
            memplan.spill(problem, staged=staged, time_limit=TRACE_SECONDS, workers=WORKERS)
            for staged in (False, True)
        ]
        baselines = [memplan.spill(problem, staged=True, method=method) for method in BASELINES]
        yield [f"`{name}`", with_gap(static), *map(with_gap, spilled), *map(megabytes, baselines)]


def long_rows() -> Iterator[list[str]]:
    yield ["Problem", "Spilled", "Staged", "Seconds, staged", "Confirmed", "Furthest next use"]
    problems = {f"`{name}`": memplan.read(path) for name, path in corpus_files("long/spill_*.json").items()}
    for count, reach in (20_000, 12), (2000, 30), (2000, 100):
        problems[f"{count:,} buffers, reach {reach}"] = chain(count, reach)
    problems["2,000 buffers, reach 12, constrained"] = chain(2000, 12, constrained=True)
    for name, problem in problems.items():
        spilled, staged = (
            memplan.spill(problem, staged=mode, time_limit=LONG_SECONDS, workers=WORKERS)
            for mode in (False, True)
        )
        assert staged.certificate
        confirmed = (
            PricedProblem(problem, spill=True, staged=True).confirmed(staged.certificate, LONG_SECONDS) or 0
        )
        share = f"{confirmed / staged.lower_bound if staged.lower_bound else 1:.0%}"
        baseline = memplan.spill(problem, staged=True, method=BASELINES[0])
        yield [name, with_gap(spilled), with_gap(staged), f"{staged.seconds:.1f}", share, megabytes(baseline)]


def scale_row(count: int, work: float) -> list[str]:
    memplan.spill(chain(100, 12), staged=True, work_limit=0.3)  # Loads the libraries and the kernels.
    problem = chain(count, 12)
    result = memplan.spill(problem, staged=True, work_limit=work)
    # A child inherits its parent's ru_maxrss, but not VmHWM.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return [f"{count:,}", f"{work:g}", f"{result.seconds:.2f}", f"{peak:,.0f}", with_gap(result)]


def scale_rows() -> Iterator[list[str]]:
    yield ["Buffers", "Work limit", "Seconds", "Memory, MiB", "Traffic"]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        yield from executor.map(scale_row, [2000, 20_000, 3000, 30_000], [2, 20, 1, 1])


def large_rows() -> Iterator[list[str]]:
    yield ["Problem", "Buffers", "A fifth of the peak", "Half of the peak"]
    for name, path in corpus_files("synthetic/scattered_3000.csv", "traces/pangu_2.6B.csv").items():
        problem = memplan.read(path)
        random = Random(0)
        buffers = [replace(buffer, accesses=buffer.size * random.randint(2, 6)) for buffer in problem.buffers]
        peak = memplan.clique_bound(problem).bound or 0
        problems = [Problem(buffers, two_pools(peak // share)) for share in (5, 2)]
        results = [memplan.solve(each, time_limit=LONG_SECONDS, workers=WORKERS) for each in problems]
        yield [f"`{name}`", f"{len(buffers):,}", *map(with_gap, results)]


TABLES = {"traces": trace_rows, "long": long_rows, "scale": scale_rows, "large": large_rows}

if __name__ == "__main__":
    memplan.spill(chain(100, 12), work_limit=0.3)  # Compiles the kernels, if that is needed.
    for table in sys.argv[1:] or TABLES:
        header, *rows = TABLES[table]()
        publish(table, header, rows, PAGE)
