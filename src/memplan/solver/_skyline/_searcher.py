"""The search as Python sees it: its memory for one strip, and restarts with fresh rules and priorities."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from memplan.analysis._arrays import Floats, Ints, row_starts
from memplan.heuristics._greedy import lengths
from memplan.solver._skyline._kernels import _choice, _search, _state
from memplan.solver._skyline._kernels._jit import Records
from memplan.solver._skyline._kernels._windows import WINDOW
from memplan.solver._skyline._strip import Strip

import os, json, itertools
P = dict(rules=[0,0,1,1,2,3], decay=.98, spread=1., fits=[0,.5,1,100], noise=[.3,.7], prios=[0,1,2,3], nogoods=1000, learning=1, backjumping=1)
P.update(json.loads(os.environ.get("P", "{}")))
_SECONDS_PER_STEP = 3e-9
_SECONDS_PER_RUN = 1e-4


class Outcome(IntEnum):
    FOUND = _search.FOUND
    REFUTED = _search.REFUTED
    UNDECIDED = _search.UNDECIDED


class Ramp(NamedTuple):
    """Keeps ``held_back`` bytes of slack for the top of the plan. With any, a refutation proves nothing."""

    held_back: float = 0.0
    bend: float = 0.0


NO_RAMP = Ramp()


class Searcher:
    def __init__(self, strip: Strip, halted: Ints, random: np.random.Generator) -> None:
        self.strip, self.random = strip, random
        self._state = state = _allocate(strip, halted)
        self._priorities = _priorities(strip, state)
        self.peak = int(state.sections["load"].max(initial=0))
        state.run["peak"], state.run["bump"] = max(1, self.peak), 1.0
        state.run["backjumping"], state.run["learning"] = P["backjumping"], P["learning"]
        state.run["decay"], state.run["spread"] = P["decay"], P["spread"]
        self._limit, self._ramp = -1, NO_RAMP
        self.nodes = 0

    def run(self, limit: int, nodes: int, ramp: Ramp = NO_RAMP) -> Outcome:
        """Look for a plan that ends at ``limit`` or below, for at most ``nodes`` decisions."""
        state, run, random = self._state, self._state.run, self.random
        if limit > self._limit or ramp != self._ramp or state.count["nogoods"] > P["nogoods"]:
            self._forget()
        self._limit, self._ramp = limit, ramp
        run["limit"], run["node_limit"], run["nodes"] = limit, nodes, 0
        run["held_back"], run["bend"] = ramp
        rule, fit, priority = (options[random.integers(len(options))] for options in (P["rules"], P["fits"], P["prios"]))
        run["rule"], run["fit_bonus"] = rule, fit
        self.last = rule, fit, priority
        noise = random.normal(0, random.uniform(*P["noise"]), len(state.units))
        state.units["priority"] = self._priorities[priority] + noise
        run["steps"] += _SECONDS_PER_RUN / _SECONDS_PER_STEP
        outcome = Outcome(_search.search(state))
        self.nodes += int(run["nodes"])
        return outcome

    def decide(self, limit: int, nodes: int) -> Outcome:
        """Restart until there is an answer, or about ``nodes`` decisions have been made."""
        enough, restarts = self.nodes + nodes, restart_lengths(len(self.strip.members))
        outcome = Outcome.UNDECIDED
        while outcome is Outcome.UNDECIDED and self.nodes < enough and not self._state.halted[0]:
            outcome = self.run(limit, next(restarts))
        return outcome

    @property
    def addresses(self) -> Ints:
        """The plan that the last run found."""
        return np.array(self._state.units["low"])

    @property
    def height(self) -> int:
        return int((self.addresses + self.strip.extents).max(initial=0))

    @property
    def core(self) -> Ints:
        """The members that the last run showed not to fit."""
        return np.flatnonzero(self._state.units["present"])

    def take_work(self) -> float:
        """The work done since this was last asked."""
        steps, self._state.run["steps"] = int(self._state.run["steps"]), 0
        return steps * _SECONDS_PER_STEP

    def _forget(self) -> None:
        count = self._state.count
        count["nogoods"] = count["watched_nogoods"] = count["literals"] = 0
        self._state.units["first_watcher"] = _state.NONE


def windows_of(strip: Strip) -> Records:
    windows = np.empty((len(strip.members), len(strip.pools)), WINDOW)
    windows["first"], windows["last"], windows["stride"] = strip.windows
    return windows


def _allocate(strip: Strip, halted: Ints) -> _state.Search:
    count, pairs, cliques = len(strip.members), strip.edges, strip.sections
    edges = np.empty(len(pairs.one), _state.EDGE)
    edges["other"], edges["above"], edges["below"] = pairs[1:]
    by_unit = np.argsort(cliques.units, kind="stable")
    stays = np.empty(len(by_unit), _state.STAY)
    stays["section"], stays["weight"] = cliques.sections[by_unit], cliques.weights[by_unit]
    units = np.zeros(count, _state.UNIT)
    units["extent"] = strip.extents
    _set_ranges(units, "edges", pairs.one)
    _set_ranges(units, "stays", cliques.units[by_unit])
    units["first_section"] = stays["section"][units["stays_start"]]
    units["end_section"] = stays["section"][units["stays_end"] - 1] + 1
    sections = np.zeros(cliques.count, _state.SECTION)
    _set_ranges(sections, "members", cliques.sections)
    sections["load"] = np.add.reduceat(cliques.weights, sections["members_start"])
    # A run that fills one of these lists gives up. Pages that it never reaches cost nothing.
    room = len(edges) + 256 * count
    return _state.Search(
        run=np.zeros(1, _state.RUN)[0],
        count=np.zeros(1, _state.COUNTS)[0],
        halted=halted,
        units=units,
        open_lows=np.empty(count, np.int64),
        windows=windows_of(strip),
        edges=edges,
        stays=stays,
        sections=sections,
        members=cliques.units,
        levels=np.empty(len(edges) + count + 1, _state.LEVEL),
        changes=np.empty(room, _state.CHANGE),
        saved=np.empty(room, _state.FACT),
        nogoods=np.empty(4 * P["nogoods"], _state.NOGOOD),
        literals=np.empty(4 * P["nogoods"] * min(count, 64), _state.FACT),
        dirty=np.empty(cliques.count, np.int64),
        postponed=np.empty(count, np.int64),
        involved=np.empty(count, np.int64),
    )


def _set_ranges(records: Records, field: str, sorted_owners: Ints) -> None:
    starts = row_starts(sorted_owners, len(records))
    records[f"{field}_start"], records[f"{field}_end"] = starts[:-1], starts[1:]


def _priorities(strip: Strip, state: _state.Search) -> list[Floats]:
    """Logarithms, so that noise scales them: lifetime, sections, the peak load under the unit, and size."""
    units = state.units
    peaks = np.maximum.reduceat(state.sections["load"][state.stays["section"]], units["stays_start"])
    length = np.log1p(lengths(strip.instance)[strip.members])
    return [
        length,
        np.log(units["stays_end"] - units["stays_start"]),
        length + 100 * peaks / max(1, peaks.max(initial=0)),
        np.log1p(strip.extents),
    ]


def restart_lengths(units: int) -> Iterator[int]:
    return (P.get("len", 4) * (units + 8) * factor for factor in luby())


def luby() -> Iterator[int]:
    """1, 1, 2, 1, 1, 2, 4, ...: within a logarithm of the best schedule of restarts, whatever that is."""
    for round_ in itertools.count(1):
        yield from (1 << power for power in range((round_ & -round_).bit_length()))
