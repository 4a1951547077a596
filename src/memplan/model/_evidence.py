"""What backs a result: the evidence for its bound, its peaks, and why it does not fit."""

from dataclasses import dataclass
from enum import StrEnum


class Evidence(StrEnum):
    """How a lower bound can be checked."""

    CLIQUE = "clique"  # by addition
    SUBSET = "subset"  # by solving a few buffers again with the other engine
    ENGINE = "engine"  # not at all: it is one engine's word about the whole problem


@dataclass(frozen=True)
class Clique:
    """Buffers that all conflict with each other; if ``step`` is given, because they are live then."""

    buffers: tuple[str, ...]
    step: int | None = None


@dataclass(frozen=True)
class Certificate:
    """Evidence that no plan has an objective below ``bound``; if that is None, that there is no plan.

    Clique evidence fills ``cliques``. Subset evidence fills ``buffers``, which need that much on their own.
    ``engine`` names the engine, ``search`` or ``cpsat``, that proved a bound that is not a clique's.
    """

    kind: Evidence
    bound: int | None
    cliques: tuple[Clique, ...] = ()
    buffers: tuple[str, ...] = ()
    engine: str | None = None


@dataclass(frozen=True)
class Peak:
    """The heaviest set of conflicting buffers in a pool, the bytes they need, and their step, if any."""

    pool: str
    load: int
    buffers: tuple[str, ...]
    step: int | None = None


@dataclass(frozen=True)
class Shortfall:
    """Why nothing fits: ``pools`` lack at least ``missing_bytes``, and cannot even hold ``buffers`` alone."""

    missing_bytes: int
    buffers: tuple[str, ...]
    pools: tuple[str, ...]
