"""Why a branch failed, so that the search can jump back over decisions that played no part.

An explanation says: no set of units that includes the `present` ones can be placed, if each starts at its
`need` or higher and each `leaning` one lies above an unplaced neighbour in that set. It is rewritten as
changes are taken back, so that it holds in the current state. At the root it names units that cannot fit.
"""

from memplan.solver._skyline._kernels._jit import Record, inner
from memplan.solver._skyline._kernels._sections import highest_floor
from memplan.solver._skyline._kernels._state import PLACED, Search

# A unit that is not present, but that a leaning one could rest on.
_POSSIBLE_SUPPORT = 2


@inner
def involve(s: Search, number: int, need: int, present: int) -> None:
    unit = s.units[number]
    if not unit.involved:
        unit.involved = True
        s.involved[s.used.involved] = number
        s.used.involved += 1
    unit.need = max(unit.need, need)
    unit.present |= present


@inner
def acquit(unit: Record) -> None:
    unit.involved = unit.need = unit.present = unit.leaning = 0


@inner
def blame_section(s: Search, section: Record) -> None:
    need = highest_floor(s.run, section.remaining) + 1
    for k in range(section.members_start, section.members_end):
        if s.units[s.members[k]].state != PLACED:
            involve(s, s.members[k], need, 1)


@inner
def blame_supports(s: Search, unit: Record, need: int) -> None:
    s.run.steps += unit.edges_end - unit.edges_start
    for k in range(unit.edges_start, unit.edges_end):
        edge = s.edges[k]
        if s.units[edge.other].state != PLACED:
            involve(s, edge.other, need - edge.below, 0)


@inner
def explain_resting(s: Search, start: int) -> None:
    """A unit that rose by resting was that high because all its possible supports were."""
    spreading = True
    while spreading:
        spreading = False
        for k in range(start, s.used.changes):
            change = s.changes[k]
            unit = s.units[change.unit]
            if unit.need > max(change.low, unit.explained):
                unit.explained, unit.leaning, spreading = unit.need, True, True
                blame_supports(s, unit, min(unit.need, change.pushed_to))
    for k in range(start, s.used.changes):
        unit = s.units[s.changes[k].unit]
        if unit.explained:
            unit.explained = unit.need = 0


@inner
def explain_placement(s: Search, level: Record) -> bool:
    """Pass needs down to the placed unit from those that it raised. Returns whether any was needed."""
    mattered = False
    for k in range(level.changes_start, level.resting_start):
        change = s.changes[k]
        unit = s.units[change.unit]
        if unit.need > change.low:
            spare = max(0, change.pushed_to - unit.need)
            involve(s, level.unit, s.units[level.unit].low - spare, 1)
            unit.need, mattered = 0, True
    return mattered


@inner
def set_aside(s: Search) -> None:
    """Save the explanation of a first branch, and start an empty one for the second."""
    for k in range(s.used.involved):
        unit, fact = s.units[s.involved[k]], s.saved[s.used.saved + k]
        fact.unit, fact.need, fact.present, fact.leaning = (
            s.involved[k],
            unit.need,
            unit.present,
            unit.leaning,
        )
        acquit(unit)
    s.used.saved += s.used.involved
    s.used.involved = 0


@inner
def merge_saved(s: Search, start: int) -> None:
    for k in range(start, s.used.saved):
        fact = s.saved[k]
        involve(s, fact.unit, fact.need, fact.present)
        s.units[fact.unit].leaning |= fact.leaning


@inner
def mark_possible_supports(s: Search) -> bool:
    """Returns whether any unit is leaning."""
    found = False
    for slot in range(s.used.postponed):
        unit = s.units[s.postponed[slot]]
        if unit.leaning:
            found, unit.involved = True, _POSSIBLE_SUPPORT
            s.run.steps += unit.edges_end - unit.edges_start
            for k in range(unit.edges_start, unit.edges_end):
                other = s.units[s.edges[k].other]
                if other.involved:
                    other.involved = _POSSIBLE_SUPPORT
    return found


@inner
def drop_bystanders(s: Search) -> bool:
    """Leave out units that are neither present nor of use to a leaning one. Returns whether any leans."""
    any_leaning, kept = mark_possible_supports(s), 0
    for k in range(s.used.involved):
        unit = s.units[s.involved[k]]
        if unit.present or unit.involved == _POSSIBLE_SUPPORT:
            unit.involved, s.involved[kept] = True, s.involved[k]
            kept += 1
        else:
            acquit(unit)
    s.used.involved = kept
    return any_leaning
