"""Explanations kept for later: these units cannot all start this high. Each watches a lower one."""

from memplan.solver._skyline._kernels._explanation import involve
from memplan.solver._skyline._kernels._jit import Record, inner
from memplan.solver._skyline._kernels._state import NONE, Search


@inner
def learn(s: Search) -> None:
    used = s.used
    if used.nogoods == len(s.nogoods) or used.literals + used.involved > len(s.literals):
        return
    nogood = s.nogoods[used.nogoods]
    nogood.start, nogood.end = used.literals, used.literals + used.involved
    for k in range(used.involved):
        literal = s.literals[nogood.start + k]
        literal.unit, literal.need = s.involved[k], s.units[s.involved[k]].need
    used.nogoods, used.literals = used.nogoods + 1, nogood.end


@inner
def watch(s: Search, number: int) -> bool:
    """Attach a nogood to a unit that is lower than it needs. Returns False if there is none."""
    nogood = s.nogoods[number]
    for k in range(nogood.start, nogood.end):
        literal = s.literals[k]
        unit = s.units[literal.unit]
        if unit.low < literal.need:
            nogood.watched_need, nogood.next_watcher = literal.need, unit.first_watcher
            unit.first_watcher = number
            s.run.steps += 4 + k - nogood.start
            return True
    return False


@inner
def watch_new_nogoods(s: Search) -> None:
    for number in range(s.used.watched_nogoods, s.used.nogoods):
        watch(s, number)
    s.used.watched_nogoods = s.used.nogoods


@inner
def broken_nogood(s: Search, unit: Record) -> int:
    """Move the watchers that a risen unit no longer satisfies. Returns one that cannot move, or ``NONE``."""
    previous, number = NONE, int(unit.first_watcher)
    while number != NONE:
        following = s.nogoods[number].next_watcher
        s.run.steps += 1
        if unit.low < s.nogoods[number].watched_need:
            previous = number
        elif not watch(s, number):
            break
        elif previous == NONE:
            unit.first_watcher = following
        else:
            s.nogoods[previous].next_watcher = following
        number = following
    return number


@inner
def blame_nogood(s: Search, nogood: Record) -> None:
    for k in range(nogood.start, nogood.end):
        involve(s, s.literals[k].unit, s.literals[k].need, 1)
