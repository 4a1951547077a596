"""Problems, plans and results from and to JSON. ``schemas`` derives the shipped JSON Schemas.

A plan's file holds no times, so equal results give equal bytes.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal

import msgspec
from msgspec import Meta, Struct

from memplan.formats._files import FilePath, atomic_output, keeps_results, naming
from memplan.formats._json_text import VERSION, check_nesting, convert, converted, dump, encode, load
from memplan.model import (
    DEFAULT_POOLS,
    MAX_INT64,
    NO_ORIGIN,
    Certificate,
    Claims,
    Evidence,
    Fields,
    InputError,
    Kind,
    Objective,
    Origin,
    Peak,
    Placement,
    Plan,
    Pool,
    PoolKind,
    Problem,
    Residence,
    Result,
    Shortfall,
    SpillPlan,
    SpillResult,
    Status,
    Transfer,
    columns_of,
    fields_from,
    plan_columns,
    plan_from_fields,
    pool_sizes,
    problem_from_fields,
    sole_pool,
    whole,
    with_origin,
)

# The model checks ranges itself, with better messages; these limits are only for the schemas.
Name = Annotated[str, Meta(extra_json_schema={"minLength": 1})]
Count = Annotated[int, Meta(extra_json_schema={"minimum": 0})]
Positive = Annotated[int, Meta(extra_json_schema={"minimum": 1})]

_FACTS_IN_META: dict[str, Any] = {
    "operators": tuple[str, ...],
    "operator_order": tuple[str, ...],
    "sharing": tuple[Literal["in-place", "overlap"], ...],
    "copies": tuple[tuple[str, ...], ...],
    "target": Literal["reference", "cmsis-nn-dsp", "cmsis-nn-mve", "cmsis-nn-mve-speed", "esp-nn-s3"],
    "tiled": bool,
    "memory_pressure": Annotated[int, Meta(ge=0)],
}


class _Strict(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


# The records that a file has many of default to None, so that ``load`` can count the keys that were given.
class AliasRecord(_Strict):
    """The buffer starts `offset` bytes after the start of the buffer `of`, in the same pool."""

    of: Name
    offset: int | None = None


class GapRecord(_Strict):
    """During the steps [start, end) the buffer holds only the bytes in `window`, or none."""

    start: int
    end: int
    window: tuple[Count, Count] | None = None


class BufferRecord(_Strict):
    """A block of `size` bytes. It needs a half-open `lifetime` or `conflicts`, unless it is always live."""

    name: Name
    size: Count
    lifetime: tuple[int, int] | None = None
    alignment: Positive | None = None
    kind: Kind | None = None
    pools: tuple[Name, ...] | None = None
    offset: Count | None = None
    alias: AliasRecord | None = None
    gaps: tuple[GapRecord, ...] | None = None
    clearances: dict[str, int] | None = None
    accesses: Count | None = None
    penalties: dict[str, Count] | None = None
    uses: tuple[int, ...] | None = None
    conflicts: tuple[Name, ...] | None = None


class PoolRecord(_Strict):
    """One contiguous memory. Each byte of its size adds `cost` to the objective."""

    name: Name
    capacity: Count | None = None
    cost: Count = 1
    base: Count = 0
    kind: PoolKind = PoolKind.WORKSPACE
    access_cost: Count = 0


class ProblemFile(_Strict):
    """A memplan problem. With no pools there is one without a limit, `main`."""

    buffers: list[BufferRecord]
    version: Literal[1, 2, 3] = 1
    name: str = ""
    meta: dict[str, Any] = {}
    origin: Origin = NO_ORIGIN
    pools: list[PoolRecord] = []


class PlacementRecord(Struct, omit_defaults=True, gc=False):
    """Where a buffer lies. `pool` may be left out if the buffer can use only one."""

    offset: int
    pool: Name | None = None


class ResidenceRecord(Struct, gc=False):
    """A buffer lies at `offset` in the fast pool during the steps [start, end)."""

    start: int
    end: int
    offset: int


class TransferRecord(Struct, gc=False):
    """A copy between `offset` in the fast pool and the buffer's placement, made just before `step`."""

    step: int
    kind: Literal["store", "load"]
    buffer: Name
    size: Count
    offset: int


class PlanFile(Struct):
    """A memplan plan, and what is claimed about it. Other keys are ignored."""

    placements: dict[str, PlacementRecord]
    version: Literal[1, 2, 3] = 1
    status: Status | None = None
    objective: int | None = None
    lower_bound: int | None = None
    pool_sizes: dict[str, int] = {}
    message: str = ""
    certificate: Certificate | None = None
    peaks: tuple[Peak, ...] = ()
    shortfall: Shortfall | None = None
    meta: dict[str, Any] = {}
    staged: bool = False
    residences: dict[str, list[ResidenceRecord]] | None = None
    transfers: list[TransferRecord] | None = None


def schemas() -> dict[str, dict[str, Any]]:
    """The JSON Schemas, by the name of their file in ``memplan/schemas``."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        "problem.schema.json": dialect | msgspec.json.schema(ProblemFile),
        "plan.schema.json": dialect | msgspec.json.schema(PlanFile),
    }


# Problems


def read_problem(path: Path) -> Problem:
    document = load(path, "buffers", list[BufferRecord])
    if "root" in document and "nodes" in document:
        from memplan.formats import _tvm

        return _tvm.read_problem(document)
    if "placements" in document and "buffers" not in document:
        raise InputError("it holds a plan, but a problem is needed here")
    file = convert(document, ProblemFile)
    origin = _origin_in(file.meta) if document.get("version") in (1, 2) else file.origin
    del document  # On a large problem it can take more memory than all the rest.
    check_nesting(file.meta)
    pools = [Pool(**msgspec.structs.asdict(pool)) for pool in file.pools]
    fields = _fields(file.buffers)
    file.buffers.clear()
    return with_origin(problem_from_fields(fields, pools, file.name, file.meta), origin)


def _origin_in(meta: dict[str, Any]) -> Origin:
    """Formats 1 and 2 kept the origin in ``meta``. What memplan cannot have written there is the user's."""
    facts = {}
    for key in meta.keys() & _FACTS_IN_META:
        with suppress(msgspec.ValidationError):
            facts[key] = msgspec.convert(meta[key], _FACTS_IN_META[key])
    return Origin(**facts)


def _fields(records: list[BufferRecord]) -> Fields:
    fields = {}
    for key in BufferRecord.__struct_fields__:
        values = list(map(attrgetter(key), records))
        if key in ("name", "size", "lifetime") or values.count(None) < len(values):
            fields[key] = values
    lifetimes = fields.pop("lifetime")
    fields["start"] = [lifetime and lifetime[0] for lifetime in lifetimes]
    fields["end"] = [lifetime and lifetime[1] for lifetime in lifetimes]
    if "alias" in fields:
        fields["alias"] = [alias and (alias.of, alias.offset or 0) for alias in fields["alias"]]
    if "gaps" in fields:
        fields["gaps"] = [gaps and list(map(msgspec.structs.astuple, gaps)) for gaps in fields["gaps"]]
    return fields


def write_problem(path: Path, problem: Problem) -> None:
    pools = [] if problem.pools == DEFAULT_POOLS else [PoolRecord(**asdict(pool)) for pool in problem.pools]
    head = {
        "version": VERSION,
        "name": problem.name,
        "meta": dict(problem.meta),
        "origin": _given(problem.origin),
        "pools": pools,
    }
    try:
        encode(head["meta"])
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the problem's meta cannot be saved as JSON: {error}") from None
    with atomic_output(path) as file:
        records = map(encode, _records(fields_from(columns_of(problem))))
        dump(file, {key: value for key, value in head.items() if value}, "buffers", "[]", records)


def _records(fields: Fields) -> Iterator[BufferRecord]:
    lifetimes = zip(fields.pop("start"), fields.pop("end"), strict=True)
    fields["lifetime"] = [None if start is None else (start, end) for start, end in lifetimes]
    for key, default in (("alignment", 1), ("kind", Kind.INTERMEDIATE), ("accesses", 0)):
        if key in fields:
            fields[key] = [None if value == default else value for value in fields[key]]
    if "alias" in fields:
        fields["alias"] = [alias and AliasRecord(alias.of, alias.offset or None) for alias in fields["alias"]]
    if "gaps" in fields:
        fields["gaps"] = [
            gaps and [GapRecord(g.start, g.end, g.window) for g in gaps] for gaps in fields["gaps"]
        ]
    nothing = [None] * len(fields["name"])
    return map(BufferRecord, *(fields.get(key, nothing) for key in BufferRecord.__struct_fields__))


# Plans and results


def read_plan(path: Path, problem: Problem) -> Plan:
    file = _load_plan(path)
    if not _claims_of(file).has_plan:
        raise InputError(f"it holds no plan: its status is {file.status}")
    if file.residences is not None:
        raise InputError("it holds a plan that spills, but one with a single place for each buffer is needed")
    pools = [place.pool or sole_pool(problem, name) for name, place in file.placements.items()]
    offsets = [place.offset for place in file.placements.values()]
    return plan_from_fields(list(file.placements), pools, offsets, file.pool_sizes)


def read_spill_plan(path: FilePath, problem: Problem) -> tuple[SpillPlan | None, Claims] | None:
    """The plan in a file, if it holds one, and the file's claims. None if the file is not about spilling."""
    if not keeps_results(path):
        return None
    with naming(path):
        file = _load_plan(Path(path))
        if file.residences is None:
            return None
        claims = _claims_of(file)
        # Files of format 2 do not say which objective their certificate bounds.
        if claims.certificate and claims.certificate.objective is Objective.PLACEMENT:
            bounded = Objective.of_spilling(file.staged)
            claims = replace(claims, certificate=replace(claims.certificate, objective=bounded))
        if not claims.has_plan:
            return None, claims
        residences = {
            name: tuple(_residence(name, r) for r in rows) for name, rows in file.residences.items()
        }
        homes = {
            name: Placement(place.pool or _only_slow_pool(problem, name), place.offset)
            for name, place in file.placements.items()
        }
        transfers = tuple(Transfer(t.step, t.kind, t.buffer, t.size, t.offset) for t in file.transfers or ())
        listed = None if file.transfers is None else transfers
        return SpillPlan(residences, homes, listed, file.staged, file.pool_sizes), claims


def _residence(name: str, record: ResidenceRecord) -> Residence:
    what = f"buffer {name!r}: a residence's"
    return Residence(
        *(whole(getattr(record, key), f"{what} {key}", -MAX_INT64, MAX_INT64) for key in Residence._fields)
    )


def _only_slow_pool(problem: Problem, name: str) -> str:
    slow = [pool.name for pool in problem.pools if pool.capacity is None]
    if len(slow) != 1:
        raise InputError(f"buffer {name!r}: its placement must name a pool")
    return slow[0]


def read_claims(path: FilePath) -> Claims:
    """What a plan's file says of its status and bound, if its format can say anything."""
    with naming(path):
        return _claims_of(_load_plan(Path(path))) if keeps_results(path) else Claims()


def read_origin(path: FilePath) -> Origin:
    """What a plan's file records of the schedule that it is for, if its format can record anything."""
    with naming(path):
        meta = _load_plan(Path(path)).meta if keeps_results(path) else {}
        return converted(meta, Origin, "its 'meta' is malformed")


def _load_plan(path: Path) -> PlanFile:
    document = load(path, "placements", dict[str, PlacementRecord])
    if "buffers" in document and "placements" not in document:
        raise InputError("it holds a problem, but a plan is needed here")
    return convert(document, PlanFile)


def _claims_of(file: PlanFile) -> Claims:
    claims_no_plan = file.status in (Status.INFEASIBLE, Status.UNKNOWN)
    has_plan = bool(file.placements or file.residences) or not claims_no_plan
    certificate = file.certificate
    # Format 1 had no kind for prices, so it saved them under the kind `engine`.
    if certificate and certificate.kind is Evidence.ENGINE and (certificate.prices or certificate.scale != 1):
        certificate = replace(certificate, kind=Evidence.PRICES)
    return Claims(has_plan, file.status, file.objective, file.lower_bound, certificate, file.staged)


def _given(origin: Origin) -> dict[str, Any]:
    return {key: value for key, value in vars(origin).items() if value}


def write_result(path: Path, problem: Problem, result: Result[Any]) -> None:
    with atomic_output(path) as file:
        dump_result(file, problem, result)


def dump_result(
    file: BinaryIO, problem: Problem, result: Result[Any], more: Mapping[str, Any] | None = None
) -> None:
    """Write a result whose plan is valid, with the members of ``more`` before its placements."""
    evidence = {
        "message": result.message,
        "certificate": result.certificate,
        "peaks": result.peaks,
        "shortfall": result.shortfall,
        # The choices without which a model's plan is not safe.
        "meta": _given(replace(problem.origin, operators=(), memory_pressure=0)),
    }
    head = {
        "version": VERSION,
        "status": result.status,
        "objective": result.objective,
        "lower_bound": result.lower_bound,
        "pool_sizes": pool_sizes(problem, result.plan) if isinstance(result.plan, Plan) else {},
        **{name: value for name, value in evidence.items() if value},
        **(more or {}),
    }
    if isinstance(result, SpillResult):
        plan = result.plan or SpillPlan({}, {}, ())
        head["pool_sizes"] = dict(plan.pool_sizes)
        head["staged"] = result.staged
        head["residences"] = {name: [r._asdict() for r in rows] for name, rows in plan.residences.items()}
        if plan.transfers is not None:
            head["transfers"] = [transfer._asdict() for transfer in plan.transfers]
        homes = (b"%s: %s" % (encode(name), encode(home._asdict())) for name, home in plan.placements.items())
        dump(file, head, "placements", "{}", homes)
    else:
        dump(file, head, "placements", "{}", _placement_lines(problem, result.plan) if result.plan else ())


def _placement_lines(problem: Problem, plan: Plan) -> Iterator[bytes]:
    pools, offsets = plan_columns(problem, plan)
    pool_names = [encode(pool.name) for pool in problem.pools]
    names = map(msgspec.json.encode, columns_of(problem).names)
    rows = zip(names, map(pool_names.__getitem__, pools.tolist()), offsets.tolist(), strict=True)
    return map(b'%s: {"pool": %s, "offset": %d}'.__mod__, rows)
