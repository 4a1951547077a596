"""The skyline search, which decides whether all units fit below a limit, and the five engines that use it.

``_state`` is its memory, ``_kernel`` its moves and main loop, and ``_reasons`` its analysis of failures.
``_search`` runs it from Python, and ``_blocks`` runs it on the blocks that ``_gluing`` makes.
docs/internals/search.md says why it is sound.
"""

from collections.abc import Iterator
from functools import partial

from memplan.solver._engine import BuiltIn, Task, TimeShare, WorkerView

# The search holds every conflict and every member of every section.
_MOST_CONFLICTS = 1_500_000
_MOST_UNITS = 20_000
_SECONDS_PER_RUN_AND_PAIR = 1e-8

_BLOCKS_ON_FIRST = TimeShare(1.5)
_BLOCKS_ON_OTHERS = TimeShare(1.5, delay=0.02)
_TOLERANT_BLOCKS = TimeShare(2, delay=0.02)
_AT_BOUND = TimeShare(0.5, delay=0.003)
_AT_BOUND_IF_NOT_BY_HEIGHT = TimeShare(0.2, delay=0.003)
# One run on all units takes as long as many on their blocks, so those get a head start.
_HEAD_START_PER_PAIR = 8e-8
_MOST_HEAD_START = 0.01
_BELOW_BEST_ON_FIRST = TimeShare(3, delay=0.03)
_BELOW_BEST_ON_OTHERS = TimeShare(3, delay=0.1)
_SUBSETS = TimeShare(0.7, delay=0.03)
# Subsets are local in time, as the windows are, and so must keep up with their share on a long problem.
_UNITS_FOR_TWICE_THE_SUBSETS = 400
_MOST_SUBSETS_GROWTH = 12


def can_search(view: WorkerView) -> bool:
    """The whole instance fits in the search's memory."""
    return view.count <= _MOST_UNITS and view.instance.conflicts.count <= _MOST_CONFLICTS


def search_is_complete(view: WorkerView) -> bool:
    """The skyline search alone would, in time, find the optimum and prove it."""
    searches = SEARCH_AT_BOUND.name in view.engines and can_search(view)
    return searches and view.by_height and view.instance.is_one_sided


def _after_cheaper_engines(view: WorkerView, time_share: TimeShare) -> TimeShare | None:
    """The share, delayed by about as long as one run of the search takes."""
    delay = time_share.delay + _SECONDS_PER_RUN_AND_PAIR * view.count**2
    return TimeShare(time_share.share, delay) if can_search(view) else None


def _blocks_share(view: WorkerView) -> TimeShare | None:
    time_share = _BLOCKS_ON_FIRST if view.first else _BLOCKS_ON_OTHERS
    return _after_cheaper_engines(view, time_share) if view.by_height else None


def _tolerant_blocks_share(view: WorkerView) -> TimeShare | None:
    return _after_cheaper_engines(view, _TOLERANT_BLOCKS) if view.by_height else None


def _at_bound_share(view: WorkerView) -> TimeShare | None:
    share, delay, _ = _AT_BOUND if view.by_height else _AT_BOUND_IF_NOT_BY_HEIGHT
    head_start = min(_MOST_HEAD_START, _HEAD_START_PER_PAIR * view.count**2)
    return _after_cheaper_engines(view, TimeShare(share, delay + head_start))


def _below_best_share(view: WorkerView) -> TimeShare | None:
    time_share = _BELOW_BEST_ON_FIRST if view.first else _BELOW_BEST_ON_OTHERS
    return None if view.instance.units.fixed_traffic is None else _after_cheaper_engines(view, time_share)


def _subsets_share(view: WorkerView) -> TimeShare | None:
    suits = view.first and can_search(view) and view.by_height and view.instance.is_one_sided
    growth = min(_MOST_SUBSETS_GROWTH, 1 + (view.count / _UNITS_FOR_TWICE_THE_SUBSETS) ** 2)
    return TimeShare(_SUBSETS.share * growth, _SUBSETS.delay) if suits else None


def _blocks(task: Task, is_tolerant: bool = False) -> Iterator[float]:
    from memplan.solver.engines._skyline._blocks import search_blocks

    return search_blocks(task, is_tolerant)


def _at_bound(task: Task) -> Iterator[float]:
    from memplan.solver.engines._skyline._search import search_at_bound

    return search_at_bound(task)


def _below_best(task: Task) -> Iterator[float]:
    from memplan.solver.engines._skyline._search import search_below_best

    return search_below_best(task)


def _subsets(task: Task) -> Iterator[float]:
    from memplan.solver.engines._skyline._search import search_subsets

    return search_subsets(task)


BLOCKS = BuiltIn("blocks", "search", _blocks, _blocks_share, has_short_steps=True)
TOLERANT_BLOCKS = BuiltIn(
    "tolerant-blocks", "search", partial(_blocks, is_tolerant=True), _tolerant_blocks_share
)
SEARCH_AT_BOUND = BuiltIn("search-at-bound", "search", _at_bound, _at_bound_share, has_short_steps=True)
SEARCH_BELOW_BEST = BuiltIn("search-below-best", "search", _below_best, _below_best_share)
SUBSETS = BuiltIn("subsets", "search", _subsets, _subsets_share)
