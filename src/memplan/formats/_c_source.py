"""Writing a plan as a C header and, with parameters, a source file beside it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from memplan.analysis import Occupancy, occupancy
from memplan.formats._files import COptions, write_sources
from memplan.model import (
    InputError,
    LinkedParam,
    Plan,
    Pool,
    PoolKind,
    Problem,
    SpillPlan,
    constant_images,
    distinct,
    fast_pool,
    listed,
    pool_regions,
)

_BYTES_PER_LINE = 16
_LONGEST_IDENTIFIER = 200
# Single underscores only, since C++ reserves every name with two in a row.
_WORDS = re.compile(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)*")


def write_plan(path: Path, problem: Problem, plan: Plan | SpillPlan, options: COptions) -> None:
    """Write the header for a valid ``plan``; for a ``.c`` path, parameters or sections, the source too."""
    parameters = tuple(options.get("parameters", ()))
    sections = options.get("sections") or {}
    prefix = options.get("prefix")
    prefix = default_prefix(path.stem) if prefix is None else checked_prefix(prefix)
    tables: Iterable[str] = ()
    if isinstance(plan, SpillPlan):
        # Each home and each residence gets the macros of a buffer.
        replayed = occupancy(problem, plan)
        tables = _spill_tables(problem, replayed, prefix)
        problem = replayed.problem
        plan = replayed.plan
    code = _CCode(problem, plan, parameters, prefix)
    names_source = path.suffix.lower() == ".c"
    header = path.with_suffix(".h") if names_source else path
    with_source = bool(names_source or parameters or sections)
    files = {header: code.header(with_source, tables)}
    if with_source:
        files[path if names_source else path.with_suffix(".c")] = code.source(header.name, sections)
    write_sources(path, files)


class _CCode:
    """The C names for one plan, and the two files that use them."""

    def __init__(self, problem: Problem, plan: Plan, parameters: Sequence[LinkedParam], prefix: str) -> None:
        self._problem = problem
        self._plan = plan
        self._parameters = parameters
        self._prefix = prefix
        self._images = constant_images(problem, plan, parameters) if parameters else {}
        self._sizes = {b.name: b.size for b in problem.buffers} | {p.name: p.data.nbytes for p in parameters}
        self._regions = pool_regions(problem, plan)
        self._macro = macro = prefix.upper()
        pools = identifiers(self._regions)
        self._pools = {name: f"{macro}_POOL_{word}" for name, word in pools.items()}
        self._arrays = {name: f"{prefix}_pool_{word.lower()}" for name, word in pools.items()}
        self._buffers = {name: f"{macro}_BUFFER_{word}" for name, word in identifiers(self._sizes).items()}

    def header(self, with_source: bool, tables: Iterable[str]) -> Iterator[str]:
        guard = f"{self._macro}_MEMPLAN_H"
        yield from (f"#ifndef {guard}", f"#define {guard}", "")
        yield from self._conditions()
        yield "/* Each pool needs SIZE bytes at an address for which address % ALIGNMENT == REMAINDER. */"
        yield f"#define {self._macro}_POOLS {len(self._regions)}"
        for index, name in enumerate(self._regions):
            yield from self._pool_macros(name, index, with_source)
        ids = {parameter.name: parameter.id for parameter in self._parameters}
        for name in self._sizes:
            yield from self._buffer_macros(name, ids.get(name), with_source)
        if with_source:
            yield from self._declarations()
        yield from (*tables, "", "#endif")

    def source(self, header_name: str, sections: Mapping[str, str]) -> Iterator[str]:
        self._check_sections(sections)
        yield from (include_line(header_name), "")
        for name, attribute in (("ALIGNED(bytes)", "aligned(bytes)"), ("SECTION(name)", "section(name)")):
            yield f"#ifndef {self._macro}_{name.partition('(')[0]}"
            yield from (f"#define {self._macro}_{name} __attribute__(({attribute}))", "#endif")
        images = self._images or constant_images(self._problem, self._plan, ())
        for pool in self._problem.pools:
            yield from self._pool_definition(pool, images.get(pool.name), sections.get(pool.name))
        if self._parameters:
            yield from self._lookup()

    def _conditions(self) -> Iterator[str]:
        """What the program must do for a model's plan to be safe."""
        origin = self._problem.origin
        conditions = {
            "Operators' inputs and outputs share bytes, which your kernels must allow": origin.sharing,
            "The operators must run in this order": origin.operator_order,
            "These copies must be made, each for the operators after it": list(map(", ".join, origin.copies)),
        }
        for heading, entries in conditions.items():
            if entries:
                yield from (f"/* {heading}: */", *map(comment, entries), "")

    def _pool_macros(self, name: str, index: int, with_source: bool) -> Iterator[str]:
        macro = self._pools[name]
        region = self._regions[name]
        yield from ("", comment(name), f"#define {macro}_INDEX {index}")
        yield f"#define {macro}_SIZE {region.size}"
        yield f"#define {macro}_ALIGNMENT {region.alignment}"
        yield f"#define {macro}_REMAINDER {region.remainder}"
        if with_source:
            yield f"#define {macro}_ADDRESS ({self._arrays[name]} + {macro}_REMAINDER)"

    def _buffer_macros(self, name: str, id: int | None, with_source: bool) -> Iterator[str]:
        macro = self._buffers[name]
        pool, offset = self._plan.placements[name]
        yield from ("", comment(name), f"#define {macro}_POOL {self._pools[pool]}_INDEX")
        yield f"#define {macro}_OFFSET {offset}"
        yield f"#define {macro}_SIZE {self._sizes[name]}"
        if id is not None:
            yield f"#define {macro}_ID ({id})"
        if with_source:
            yield f"#define {macro}_ADDRESS ({self._pools[pool]}_ADDRESS + {macro}_OFFSET)"

    def _declarations(self) -> Iterator[str]:
        yield from ("", "#include <stddef.h>", "#include <stdint.h>", "")
        yield from ("#ifdef __cplusplus", 'extern "C" {', "#endif", "")
        for pool in self._problem.pools:
            yield f"extern {self._array(pool)};"
        if self._parameters:
            yield ""
            yield "/* The little-endian data of the parameter `id`, or NULL. Sets *size, if given. */"
            yield f"{self._lookup_signature()};"
        yield from ("", "#ifdef __cplusplus", "}", "#endif")

    def _array(self, pool: Pool) -> str:
        region = self._regions[pool.name]
        const = "const " if pool.kind is PoolKind.CONSTANT else ""
        # C has no empty arrays.
        return f"{const}unsigned char {self._arrays[pool.name]}[{max(1, region.remainder + region.size)}]"

    def _pool_definition(
        self, pool: Pool, image: NDArray[np.uint8] | None, section: str | None
    ) -> Iterator[str]:
        _, alignment, remainder = self._regions[pool.name]
        if alignment.bit_count() > 1:
            raise InputError(f"pool {pool.name!r} needs the alignment {alignment}; C has only powers of two")
        attributes = f"{self._macro}_ALIGNED({alignment})"
        if section is not None:
            attributes += f" {self._macro}_SECTION({section_string(section)})"
        yield from ("", attributes)
        if image is None:
            yield f"{self._array(pool)};"
            return
        yield f"{self._array(pool)} = {{"
        data = bytes(remainder) + image.tobytes() or bytes(1)
        for start in range(0, len(data), _BYTES_PER_LINE):
            yield "0x" + data[start : start + _BYTES_PER_LINE].hex(",").replace(",", ",0x") + ","
        yield "};"

    def _lookup_signature(self) -> str:
        return f"const void *{self._prefix}_lookup_param(int64_t id, size_t *size)"

    def _lookup(self) -> Iterator[str]:
        yield from ("", f"{self._lookup_signature()} {{")
        yield from ("    const void *data = NULL;", "    size_t bytes = 0;", "    switch (id) {")
        for parameter in self._parameters:
            macro = self._buffers[parameter.name]
            yield f"    case {macro}_ID: data = {macro}_ADDRESS; bytes = {macro}_SIZE; break;"
        yield from ("    default: break;", "    }", "    if (size) *size = bytes;", "    return data;", "}")

    def _check_sections(self, sections: Mapping[str, str]) -> None:
        if unknown := [name for name in sections if name not in self._regions]:
            raise InputError(
                f"there is a section for {listed(unknown)}; the pools are {listed(self._regions)}"
            )
        kinds: dict[str, str] = {}
        for pool in self._problem.pools:
            if pool.name in sections and kinds.setdefault(sections[pool.name], pool.kind) != pool.kind:
                raise InputError(f"section {sections[pool.name]!r} cannot hold both constants and workspace")


def _spill_tables(problem: Problem, replayed: Occupancy, prefix: str) -> Iterator[str]:
    """The lines that end the header. Buffers are numbered in the problem's order."""
    fast = fast_pool(problem).name
    numbers = {buffer.name: number for number, buffer in enumerate(problem.buffers)}
    pools = {pool.name: number for number, pool in enumerate(problem.pools)}
    homes = {buffer.name: place for buffer, _, _, place in replayed.pieces if place.pool != fast}
    yield from ("", "#include <stddef.h>", "#include <stdint.h>", "")
    yield f"#define {prefix.upper()}_FAST_POOL {pools[fast]}"
    yield from _table(
        prefix,
        "residence",
        "During the steps [start, end) a buffer is in the fast pool. At other steps it is at home.",
        "size_t buffer; int64_t start, end; size_t offset;",
        [
            (buffer.name, [numbers[buffer.name], start, end, place.offset])
            for buffer, start, end, place in replayed.pieces
            if place.pool == fast
        ],
    )
    yield from _table(
        prefix,
        "transfer",
        "Just before their step, and in this order, copy from home (a load) or to it (a store).",
        "int64_t step; int is_load; size_t buffer, size, fast_offset; int home_pool; size_t home_offset;",
        [
            (name, [step, int(kind == "load"), numbers[name], size, offset, pools[home.pool], home.offset])
            for step, kind, name, size, offset in replayed.transfers
            if size and (home := homes[name])
        ],
    )


def _table(
    prefix: str, noun: str, meaning: str, fields: str, rows: list[tuple[str, list[int]]]
) -> Iterator[str]:
    yield from ("", f"/* {meaning} */", f"struct {prefix}_{noun} {{ {fields} }};")
    yield f"#define {prefix.upper()}_{noun.upper()}S {len(rows)}"
    # A function, since a table that a file leaves unused would draw a warning. C has no empty arrays.
    yield f"static inline const struct {prefix}_{noun} *{prefix}_{noun}s(void) {{"
    if rows:
        yield f"    static const struct {prefix}_{noun} table[] = {{"
        for name, row in rows:
            yield f"        {{{', '.join(map(str, row))}}}, {comment(name)}"
        yield "    };"
    yield from (f"    return {'table' if rows else 'NULL'};", "}")


# Users' names as identifiers, comments and strings that cannot turn into code


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """For each name, a different run of capitals, digits and underscores to follow a prefix."""
    # On a collision the name that needed no change keeps the identifier that a reader would guess.
    ordered = sorted(names, key=lambda name: not _WORDS.fullmatch(name))
    return dict(zip(ordered, distinct(_words(name).upper() or "UNNAMED" for name in ordered), strict=True))


def default_prefix(stem: str) -> str:
    words = _words(stem).lower()
    return words if words[:1].isalpha() else f"plan_{words}".rstrip("_")


def checked_prefix(prefix: str) -> str:
    if not isinstance(prefix, str) or not _WORDS.fullmatch(prefix) or not prefix[0].isalpha():
        raise InputError(
            f"the prefix {prefix!r} must be letters, digits and single underscores, a letter first"
        )
    return prefix


def comment(name: str) -> str:
    """``name`` in a comment, with nothing left that could close it or form a trigraph."""
    return "/* " + ascii(name).replace("*", r"\x2a").replace("?", r"\x3f") + " */"


def section_string(section: str) -> str:
    # Compilers copy the string into assembly as it is, so escaping it for C would not be enough.
    if not isinstance(section, str) or not re.fullmatch(r"[A-Za-z0-9_.$,-]+", section):
        raise InputError(f"the section name {section!r} may hold only letters, digits and _ . $ , -")
    return f'"{section}"'


def include_line(file_name: str) -> str:
    if not file_name.isprintable() or re.search(r"""["'\\]|\?\?""", file_name):
        raise InputError(f"C cannot include a file called {file_name!r}; choose a plainer name")
    return f'#include "{file_name}"'


def _words(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:_LONGEST_IDENTIFIER].strip("_")
