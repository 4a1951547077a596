"""A pool of memory."""

from dataclasses import KW_ONLY, dataclass
from enum import StrEnum

from memplan.model._checks import MAX_COST, MAX_INT64, choice, label, whole
from memplan.model._errors import InputError


class PoolKind(StrEnum):
    """Workspace is read and written; a constant pool is read-only."""

    WORKSPACE = "workspace"
    CONSTANT = "constant"


@dataclass(frozen=True, slots=True)
class Pool:
    """One contiguous memory.

    Parameters
    ----------
    capacity
        The most bytes it may take, or None for no limit.
    cost
        What each byte of its size adds to the objective. A whole number, so that proofs are exact.
    base
        The address of offset 0, which only matters for alignment.
    access_cost
        What each access to a buffer in it adds to the objective.
    """

    name: str
    capacity: int | None = None
    _: KW_ONLY
    cost: int = 1
    base: int = 0
    kind: PoolKind | str = PoolKind.WORKSPACE
    access_cost: int = 0

    def __post_init__(self) -> None:
        name = label(self.name, "a pool's name")
        try:
            checked = {
                "capacity": None if self.capacity is None else whole(self.capacity, "capacity", 0, MAX_INT64),
                "cost": whole(self.cost, "cost", 0, MAX_COST),
                "base": whole(self.base, "base", 0, 2**64 - 1),
                "kind": choice(self.kind, PoolKind, "kind"),
                "access_cost": whole(self.access_cost, "access_cost", 0, MAX_COST),
            }
        except InputError as error:
            raise InputError(f"pool {name!r}: {error}") from None
        for field, value in checked.items():
            object.__setattr__(self, field, value)
