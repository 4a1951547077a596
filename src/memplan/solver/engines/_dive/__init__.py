"""The engine ``dive``, which builds plans from the bottom up for any number of units under any constraint.

``_kernel`` makes one dive, and ``_diver`` runs it from Python. ``_climb`` looks for better priorities by the
steps of ``_moves``, with all critical units or with the fewer of ``_core``.
"""

from collections.abc import Iterator

from memplan.solver._engine import BuiltIn, Task, TimeShare, WorkerView

# Below this the search makes better use of the other workers. Above it, a second diver takes too much memory.
_UNITS_FOR_SEVERAL_DIVERS = range(700, 400_000)
_UNITS_FOR_SHARE_OF_ONE = 700
_MOST_SHARE = 4
_DELAY = 0.004


def _time_share(view: WorkerView) -> TimeShare | None:
    wanted = view.first or view.count in _UNITS_FOR_SEVERAL_DIVERS
    if not wanted or view.instance.units.fixed_traffic is None:
        return None
    return TimeShare(min(_MOST_SHARE, (view.count / _UNITS_FOR_SHARE_OF_ONE) ** 2), _DELAY)


def _run(task: Task) -> Iterator[float]:
    from memplan.solver.engines._dive._climb import keep_diving

    return keep_diving(task)


DIVE = BuiltIn("dive", "dive", _run, _time_share, has_short_steps=True)
