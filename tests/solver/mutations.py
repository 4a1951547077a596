"""Break each pruning rule and each validator check in a copy of the source, and see that a test fails.

``python tests/solver/mutations.py``. A change to a kernel costs a compilation, so this takes some minutes.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
KERNELS, SKYLINE, VALIDATOR = "solver/_skyline/_kernels/", "solver/_skyline/", "analysis/_validator.py"

# The file, its text, and what replaces that.
MUTATIONS = [
    (KERNELS + "_sections.py", "section.floor > highest_floor", "section.floor >= highest_floor"),
    (KERNELS + "_search.py", "unit.low + unit.extent > s.run.limit", "unit.low + unit.extent >= s.run.limit"),
    (KERNELS + "_search.py", "s.run.limit - unit.extent + 1, 1", "s.run.limit - unit.extent, 1"),
    (KERNELS + "_search.py", "        merge_saved(s, level.saved_start)\n", ""),
    (
        KERNELS + "_search.py",
        "not drop_bystanders(s) and s.run.learning",
        "drop_bystanders(s) or s.run.learning",
    ),
    (
        KERNELS + "_moves.py",
        "s.open_lows[edge.other] + edge.below",
        "s.open_lows[edge.other] + edge.below + 1",
    ),
    (KERNELS + "_moves.py", "unit.low + edge.above", "unit.low + edge.above + 1"),
    (KERNELS + "_moves.py", "and s.used.changes - start > 1", "and False"),
    (KERNELS + "_explanation.py", "section.remaining) + 1", "section.remaining)"),
    (KERNELS + "_explanation.py", "need - edge.below, 0", "need - edge.below - 1, 0"),
    (KERNELS + "_explanation.py", "= unit.need, True, True", "= unit.need, False, True"),
    (KERNELS + "_explanation.py", "if unit.need > change.low:", "if unit.need > change.low + 1:"),
    (KERNELS + "_explanation.py", ".low - spare, 1", ".low - spare - 1, 1"),
    (KERNELS + "_explanation.py", "unit.present or unit.involved == _POSSIBLE_SUPPORT", "unit.present"),
    (KERNELS + "_nogoods.py", "if unit.low < literal.need:", "if unit.low < literal.need - 1:"),
    (KERNELS + "_windows.py", "offset <= window.last", "offset < window.last"),
    (SKYLINE + "_searcher.py", "limit > self._limit or ", ""),
    (SKYLINE + "_proving.py", "goal.whole and goal.strip.part(searcher.core).loses_no_plan", "goal.whole"),
    (SKYLINE + "_goal.py", "accesses is not None and not any(", "not any("),
    (
        SKYLINE + "_goal.py",
        "height - self.strip.base + self.strip.step",
        "height - self.strip.base + self.strip.step + 1",
    ),
    (
        SKYLINE + "_strip.py",
        "math.gcd(grain(self.instance), int(np.gcd.reduce(self.extents)))",
        "grain(self.instance)",
    ),
    ("solver/_grain.py", "by_size = math.gcd(by_size, clashing[0])", "break"),
    (
        "solver/_branching.py",
        "self._least_cost(node) < self.ledger.cost",
        "self._least_cost(node) + 1 < self.ledger.cost",
    ),
    ("solver/_branching.py", "unit == lower and above_lower > 0", "unit == lower"),
    (
        "analysis/_peeling.py",
        "units.extents[:, None] % np.unique(units.strides) == 0",
        "units.extents[:, None] >= 0",
    ),
    ("analysis/_weights.py", " - padding.max()", ""),
    ("analysis/_timeline.py", "top = min(top, clearance)", "pass"),
    (
        VALIDATOR,
        "if missing := [b.name for b in self.buffers if b.name not in plan.placements]:",
        "if missing := []:",
    ),
    (VALIDATOR, "len(plan.placements) + len(missing) > len(self.buffers)", "False"),
    (VALIDATOR, "if place.pool not in self.pool_numbers:", "if False:"),
    (VALIDATOR, "if name not in self.pool_numbers:", "if False:"),
    (VALIDATOR, "claimed != actual", "False"),
    (VALIDATOR, "np.flatnonzero(~table[rows, pools])", "()"),
    (VALIDATOR, "np.flatnonzero(~in_range)", "()"),
    (VALIDATOR, "(bases + offsets.astype(np.uint64))", "offsets.astype(np.uint64)"),
    (VALIDATOR, "offsets + self.sizes > capacities[pools]", "offsets + self.sizes > capacities[pools] + 1"),
    (VALIDATOR, "offsets[i] != buffer.offset", "False"),
    (VALIDATOR, "pools[i] != pools[target] or ", ""),
    (VALIDATOR, " or offsets[i] != offsets[target] + buffer.alias.offset", ""),
    (VALIDATOR, "        yield from zip(a[sharing].tolist(), b[sharing].tolist(), strict=True)\n", ""),
    (VALIDATOR, "if beneath >= 0 and", "if False and"),
    (VALIDATOR, "if above >= 0 and", "if False and"),
    (VALIDATOR, "members[self.may_share[members]].tolist()", "()"),
    (VALIDATOR, "if len(untimed) else ()", "if False else ()"),
    (VALIDATOR, "top - bottom\n", "top - bottom - 1\n"),
    (
        VALIDATOR,
        "lower.clearances.get(upper.name, lower.size))",
        "lower.clearances.get(upper.name, lower.size + 1) - 1)",
    ),
]


def tests_for(file):
    if file == VALIDATOR:
        return ["test_agreement.py", "-k", "validator"]
    if file.startswith(KERNELS):
        return ["test_skyline.py"]
    return ["test_cases.py", "test_agreement.py", "test_skyline.py", "-k", "not mutation"]


def is_noticed(file, old, new):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "src/memplan", Path(folder, "memplan"))
        path = Path(folder, "memplan", file)
        path.write_text(path.read_text().replace(old, new))
        command = [sys.executable, "-m", "pytest", "-xq", *tests_for(file)]
        try:
            done = subprocess.run(
                command,
                cwd=Path(__file__).parent,
                env=os.environ | {"PYTHONPATH": folder},
                capture_output=True,
                timeout=150,
            )
        except subprocess.TimeoutExpired:
            return True
    return done.returncode == 1 or done.returncode < 0


def main(chosen):
    # A test that fails anyway would seem to notice everything.
    for file in {tuple(tests_for(MUTATIONS[n][0])): MUTATIONS[n][0] for n in chosen}.values():
        if is_noticed(file, "", ""):
            sys.exit(f"the tests for {file} fail with no mutation")
    missed = 0
    for number in chosen:
        noticed = is_noticed(*MUTATIONS[number])
        missed += not noticed
        print(number, "noticed" if noticed else "MISSED", *map(repr, MUTATIONS[number]), flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main([int(number) for number in sys.argv[1:]] or range(len(MUTATIONS))))
