"""TVM's buffer and pool descriptions, the problem that they state, and their ``save_json`` dumps."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum
from typing import ClassVar, TypeVar

import msgspec

from memplan.model import (
    MAX_ALIGNMENT,
    MAX_BYTES,
    MAX_CONFLICTS,
    MAX_INT64,
    MAX_POOLS,
    Buffer,
    InputError,
    Kind,
    Origin,
    Pool,
    PoolKind,
    Problem,
    distinct,
    label,
    whole,
)

_UNLIMITED = -1
_Item = TypeVar("_Item")


class BufferInfoKind(IntEnum):
    """What a buffer is to the main function, with TVM's numbers."""

    INTERMEDIATE = 0
    INPUT = 1
    OUTPUT = 2


@dataclass(frozen=True)
class PoolInfo:
    """A pool of at most ``size_hint_bytes`` (-1 for no limit). Each of its bytes adds ``cost`` to a plan."""

    pool_name: str
    size_hint_bytes: int = _UNLIMITED
    _: KW_ONLY
    cost: int = 1
    _kind: ClassVar[PoolKind] = PoolKind.WORKSPACE

    def __post_init__(self) -> None:
        whole(self.size_hint_bytes, f"pool {self.pool_name!r}: size_hint_bytes", _UNLIMITED, MAX_INT64)
        self._as_pool(self.pool_name)

    def _as_pool(self, name: str) -> Pool:
        capacity = None if self.size_hint_bytes == _UNLIMITED else self.size_hint_bytes
        return Pool(name, capacity, cost=self.cost, kind=self._kind)


class WorkspacePoolInfo(PoolInfo):
    """A pool that is read and written."""


class ConstantPoolInfo(PoolInfo):
    """A read-only pool. A buffer that may go there is a constant, and shares its bytes with nothing."""

    _kind = PoolKind.CONSTANT


@dataclass(frozen=True, eq=False, repr=False)
class BufferInfo:
    """A buffer as TVM describes it, with ``pool_candidates`` in order of preference.

    Two are equal if their fields are and their conflicts have the same names, whatever the order, repeats
    or self-references. The hash leaves conflicts out, so a key stays findable after :meth:`set_conflicts`.
    """

    name_hint: str
    size_bytes: int
    pool_candidates: Sequence[PoolInfo]
    alignment: int = 1
    kind: BufferInfoKind | int = BufferInfoKind.INTERMEDIATE
    conflicts: tuple[BufferInfo, ...] = field(default=(), init=False)

    def __post_init__(self) -> None:
        what = f"buffer {label(self.name_hint, 'a name_hint')!r}"
        checked = {
            "size_bytes": whole(self.size_bytes, f"{what}: size_bytes", 0, MAX_BYTES),
            "pool_candidates": _all_of(PoolInfo, self.pool_candidates, f"{what}: pool_candidates"),
            "alignment": whole(self.alignment, f"{what}: alignment", 1, MAX_ALIGNMENT),
            "kind": BufferInfoKind(whole(self.kind, f"{what}: kind", 0, max(BufferInfoKind).value)),
        }
        if not checked["pool_candidates"]:
            raise InputError(f"{what} has no pool candidates")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def set_conflicts(self, conflicts: Iterable[BufferInfo]) -> None:
        """Replace this buffer's list. Listing a pair on one side is enough."""
        checked = _all_of(BufferInfo, conflicts, f"buffer {self.name_hint!r}: conflicts")
        object.__setattr__(self, "conflicts", checked)

    def _fields(self) -> tuple[object, ...]:
        return self.name_hint, self.size_bytes, self.pool_candidates, self.alignment, self.kind

    def _conflict_names(self) -> set[str]:
        return {other.name_hint for other in self.conflicts if other is not self}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BufferInfo):
            return NotImplemented
        return self._fields() == other._fields() and self._conflict_names() == other._conflict_names()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __repr__(self) -> str:
        pools = [pool.pool_name for pool in self.pool_candidates]
        return (
            f"<BufferInfo {self.name_hint!r}: {self.size_bytes} bytes, alignment {self.alignment}, "
            f"{BufferInfoKind(self.kind).name.lower()}, pools {pools}, "
            f"conflicts {sorted(self._conflict_names())}>"
        )


def to_problem(buffer_infos: Iterable[BufferInfo], memory_pressure: int = 0) -> Problem:
    """The problem that ``buffer_infos`` state, in their order. A repeated name gets ``_2``, ``_3``, ..."""
    infos = unique_buffers(buffer_infos)
    names = dict(zip(map(id, infos), distinct(info.name_hint for info in infos), strict=True))
    pools = pool_names(infos)
    pressure = whole(memory_pressure, "memory_pressure", 0, MAX_INT64)
    buffers = [_as_buffer(info, names, pools) for info in infos]
    memories = [pool._as_pool(name) for pool, name in pools.items()]
    return Problem(buffers, memories, origin=Origin(memory_pressure=pressure))


def unique_buffers(buffer_infos: Iterable[BufferInfo]) -> list[BufferInfo]:
    """Each object once. Equal objects are still separate buffers, as in TVM."""
    return list({id(info): info for info in _all_of(BufferInfo, buffer_infos, "buffer_infos")}.values())


def pool_names(infos: Iterable[BufferInfo]) -> dict[PoolInfo, str]:
    pools = dict.fromkeys(pool for info in infos for pool in info.pool_candidates)
    return dict(zip(pools, distinct(pool.pool_name for pool in pools), strict=True))


def _as_buffer(info: BufferInfo, names: dict[int, str], pools: dict[PoolInfo, str]) -> Buffer:
    name = names[id(info)]
    constant = any(isinstance(pool, ConstantPoolInfo) for pool in info.pool_candidates)
    return Buffer(
        name,
        info.size_bytes,
        alignment=info.alignment,
        # TVM's planners skip a conflict outside the list but count it, which is what a self-reference does.
        conflicts=[names.get(id(other), name) for other in info.conflicts],
        pools=[pools[pool] for pool in info.pool_candidates],
        kind=Kind.CONSTANT if constant else Kind[BufferInfoKind(info.kind).name],
    )


def _all_of(expected: type[_Item], values: Iterable[_Item], what: str) -> tuple[_Item, ...]:
    if not isinstance(values, Iterable):
        raise InputError(f"{what} must be a list, not {type(values).__name__}")
    values = tuple(values)
    for value in values:
        if not isinstance(value, expected):
            raise InputError(f"{what} must hold {expected.__name__} objects, not {type(value).__name__}")
    return values


# Reading a dump, without TVM

_BUFFER = "tir.usmp.BufferInfo"
_POOLS = {"ir.WorkspacePoolInfo": WorkspacePoolInfo, "ir.ConstantPoolInfo": ConstantPoolInfo}


class _SavedObject(msgspec.Struct):
    type_key: str
    attrs: dict[str, str] = {}
    data: list[int] = []
    repr_str: str = ""
    repr_b64: bytes = b""


class _Dump(msgspec.Struct):
    """A flat list of objects that refer to each other by index, in cycles too."""

    root: int
    nodes: list[_SavedObject]

    def node(self, index: int, *expected: str) -> _SavedObject:
        if not 0 <= index < len(self.nodes):
            raise InputError(f"it refers to node {index}, but has only {len(self.nodes)} nodes")
        node = self.nodes[index]
        if node.type_key not in expected:
            found = reprlib.repr(node.type_key) if node.type_key else "null"
            raise InputError(f"node {index} is {found}, where {' or '.join(expected)} is needed")
        return node

    def attribute(self, index: int, name: str) -> int:
        """A literal number or a node index: the file does not say which."""
        text = self.nodes[index].attrs.get(name)
        if text is None:
            raise InputError(f"node {index} has no attribute {name!r}")
        if not re.fullmatch(r"-?[0-9]{1,20}", text):
            raise InputError(f"node {index}: {name!r} must be a whole number, not {reprlib.repr(text)}")
        return int(text)

    def number(self, owner: int, name: str) -> int:
        index = self.attribute(owner, name)
        self.node(index, "IntImm")
        return self.attribute(index, "value")

    def text(self, owner: int, name: str) -> str:
        node = self.node(self.attribute(owner, name), "runtime.String")
        return node.repr_str or node.repr_b64.decode(errors="backslashreplace") or "unnamed"

    def members(self, owner: int, name: str) -> list[int]:
        return self.node(self.attribute(owner, name), "Array").data


def read_problem(document: dict[str, object]) -> Problem:
    """The problem in a dump whose root is an array of BufferInfo."""
    try:
        return to_problem(_buffer_infos(msgspec.convert(document, _Dump)))
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"not a usable TVM dump of BufferInfo objects: {error}") from None


def _buffer_infos(dump: _Dump) -> list[BufferInfo]:
    indices = list(dict.fromkeys(dump.node(dump.root, "Array").data))
    for index in indices:
        dump.node(index, _BUFFER)
    # Buffers can share one array, so a small file can state a huge problem.
    entries = sum(len(dump.members(i, name)) for i in indices for name in ("conflicts", "pool_candidates"))
    if entries > MAX_CONFLICTS:
        raise InputError(f"it lists {entries:,} conflicts and candidates; the limit is {MAX_CONFLICTS:,}")
    pools = _pools(dump, indices)
    infos = {index: _buffer_info(dump, index, pools) for index in indices}
    for index, info in infos.items():
        conflicts = dump.members(index, "conflicts")
        for other in set(conflicts).difference(infos):
            dump.node(other, _BUFFER)
        # A buffer that the root leaves out is not planned; as a self-reference it only counts in the degree.
        info.set_conflicts(infos.get(other, info) for other in conflicts)
    return list(infos.values())


def _pools(dump: _Dump, buffers: list[int]) -> dict[int, PoolInfo]:
    indices = dict.fromkeys(pool for index in buffers for pool in dump.members(index, "pool_candidates"))
    if len(indices) > MAX_POOLS:
        raise InputError(f"it has {len(indices):,} pools; the limit is {MAX_POOLS}")
    classes = [_POOLS[dump.node(index, *_POOLS).type_key] for index in indices]
    names = distinct(dump.text(index, "pool_name") for index in indices)
    return {
        index: pool_class(name, dump.number(index, "size_hint_bytes"))
        for index, pool_class, name in zip(indices, classes, names, strict=True)
    }


def _buffer_info(dump: _Dump, index: int, pools: dict[int, PoolInfo]) -> BufferInfo:
    return BufferInfo(
        dump.text(index, "name_hint"),
        dump.number(index, "size_bytes"),
        [pools[pool] for pool in dump.members(index, "pool_candidates")],
        dump.number(index, "alignment"),
        dump.attribute(index, "kind"),
    )
