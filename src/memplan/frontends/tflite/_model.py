"""A TFLite model on a target: what the runtime makes of it, and plans into and out of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from memplan.analysis import validate
from memplan.formats import naming, read_bytes
from memplan.frontends._embedded import ARRAY_SUFFIXES, read_array
from memplan.frontends.tflite import _writer
from memplan.frontends.tflite._arena import ALIGNMENT, ArenaSize, Step, start_up
from memplan.frontends.tflite._graph import MAX_HEAD, malformed, to_graph
from memplan.frontends.tflite._identity import TILING_ENTRY, difference, is_strip
from memplan.frontends.tflite._reader import IDENTIFIER, Body, Contents, Node, operator_name, parse
from memplan.frontends.tflite.targets import ANY, ETHOS_U, Build, Target, target_named
from memplan.graph._internal import (
    Graph,
    Overrides,
    Rules,
    all_operators,
    bodies,
    schedule_of_plan,
    schedule_problem,
    scratch_names,
    to_problem,
    with_scratch,
)
from memplan.heuristics import round_up, tflite_micro
from memplan.model import Buffer, InputError, InvalidPlanError, Plan, Pool, Problem, listed, with_origin

Offsets = Mapping[str, int]
_Answer = TypeVar("_Answer")
# A runtime built for this older kind of compression asks for scratch to unpack each tensor in.
_COMPRESSION_ENTRY = "COMPRESSION_METADATA"


@dataclass(frozen=True, eq=False)
class TfliteModel:
    """A model that must run on every build of ``target``. Its graph and its layouts are for ``build``.

    ``scratch`` has the user's sizes in place of the kernels'. With ``split``, head and tail are two arenas.
    """

    contents: Contents
    name: str
    target: Target
    build: Build
    scratch: Overrides | None = None
    split: bool = False

    @classmethod
    def read(cls, path: Path, scratch: Overrides | None = None, target: Target | None = None) -> Self:
        with naming(path):
            data = read_bytes(path)
            if path.suffix.lower() in ARRAY_SUFFIXES:
                data = read_array(data, IDENTIFIER, "TFLite model").data
            return cls.parse(data, path.stem, scratch, target)

    @classmethod
    def parse(
        cls, data: bytes, name: str = "", scratch: Overrides | None = None, target: Target | None = None
    ) -> Self:
        """With no ``target``, it is the one that the file records, or else every one."""
        contents = parse(data)
        target = target or target_named(_writer.stored_target(contents) or ANY.name)
        model = cls(contents, name, target, target.builds[0], scratch)
        _ = model.graph  # Making it finds what is wrong with the model.
        return model

    def rewritten(self, data: bytes) -> Self:
        """Another file, with the same target and settings."""
        return replace(self, contents=parse(data))

    def on_neediest_build(self) -> Self:
        """The model as the build with the largest arena sees it."""
        return max(self.on_each_build, key=lambda each: self.built_in_arenas[each.build.name].limited)

    def on(self, target: Target) -> Self:
        return self if target is self.target else replace(self, target=target, build=target.builds[0])

    def keeping(self, names: Sequence[str]) -> Self:
        """The model with these tensors as further outputs. Only so does the runtime keep scratch off them."""
        main = self.contents.bodies[0]
        numbers = {self.graph.values[number].name: number for number in sorted(main.in_head)}
        if strangers := [name for name in names if name not in numbers]:
            raise InputError(
                f"it cannot keep {listed(strangers)}: only an input or inner tensor of the main graph can be "
                f"kept, and those are {listed(list(numbers))}"
            )
        added = [numbers[name] for name in dict.fromkeys(names) if numbers[name] not in main.outputs]
        return self.rewritten(_writer.with_outputs(self.contents, [*main.outputs, *added])) if added else self

    @cached_property
    def graph(self) -> Graph:
        return with_scratch(to_graph(self.contents, self.name, self.build), self.scratch)

    @cached_property
    def steps(self) -> dict[str, Step]:
        """Each operator by name."""
        steps = {}
        given = self.scratch or {}
        for number, body in enumerate(self.contents.bodies):
            for index, node in enumerate(body.nodes):
                name = operator_name(node, number, index)
                with malformed(name, node):
                    needs = self.build.needs(body, node)
                if (sizes := given.get(name, given.get(node.kind))) is not None:
                    sizes = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
                    needs = needs._replace(requests=sizes, scratch=sizes)
                steps[name] = Step(body, node, needs)
        return steps

    @cached_property
    def on_each_build(self) -> list[Self]:
        return [self if build is self.build else replace(self, build=build) for build in self.target.builds]

    @property
    def problem_target(self) -> str:
        """The name of a target that gives the same buffers when the model is read for it."""
        return self.target.name if self.build is self.target.builds[0] else self.build.name

    def marked(self, problem: Problem) -> Problem:
        """``problem`` with the target in its origin."""
        return with_origin(problem, replace(problem.origin, target=self.problem_target))

    @property
    def is_tiled(self) -> bool:
        return TILING_ENTRY in self.contents.metadata

    @cached_property
    def is_from_vela(self) -> bool:
        return ETHOS_U in self.contents.kinds

    # What the runtime makes of it

    def layout(self, problem: Problem, offsets: Offsets) -> Plan:
        """The head after start-up. The built-in planner places what has no offset, such as scratch.

        It goes by what the kernels ask for. So where one writes more, the layout may not be valid.
        """
        asked = self._short_requests
        as_seen = (
            Buffer(each.name, asked.get(each.name, each.size), each.lifetime, offset=offsets.get(each.name))
            for each in problem.buffers
        )
        plan = tflite_micro(Problem(as_seen, [Pool(problem.pools[0].name)]))
        if not asked:
            return plan
        places = plan.placements
        head = max(places[each.name].offset + round_up(each.size, ALIGNMENT) for each in problem.buffers)
        return Plan(places, {problem.pools[0].name: head})

    @cached_property
    def _short_requests(self) -> dict[str, int]:
        """What is asked for each scratch buffer of a kernel that writes more than that."""
        return {
            name: size
            for operator in all_operators(self.graph)
            if operator.scratch and (needs := self.steps[operator.name].needs).overruns
            for name, size in zip(scratch_names(operator), needs.requests, strict=True)
        }

    def arena_around(self, head: int, order: Sequence[str] | None = None) -> ArenaSize:
        """The whole arena on this build, with the operators in ``order`` or else the file's."""
        steps = [self.steps[name] for name in order or self.steps]
        known = self.target.builds[0].kernels
        unknown = [node.kind for _, node, _ in steps if node.kind not in known]
        unknown += ["compressed weights"] * (_COMPRESSION_ENTRY in self.contents.metadata)
        arena = start_up(self.contents, self.build, steps, head, self.split)
        return replace(arena, unknown=tuple(dict.fromkeys(unknown)))

    def arenas(self, offsets: Offsets, order: Sequence[str] | None = None) -> dict[str, ArenaSize]:
        """The whole arena on each build, by its name, with the tensors at these offsets."""
        heads = {}
        arenas = {}
        for model in self.on_each_build:
            if offsets and model.build.name in self.builds_left_out and model is not self:
                continue
            # Builds with the same scratch have the same head, which takes long to work out.
            scratch = tuple((needs.requests, needs.scratch) for _, _, needs in model.steps.values())
            if scratch not in heads:
                graph = model.graph.with_order(order) if order else model.graph
                heads[scratch] = head_of(
                    model.layout(to_problem(graph), offsets) if offsets else model.built_in_plan
                )
            arenas[model.build.name] = model.arena_around(heads[scratch], order)
        return arenas

    @cached_property
    def built_in_plan(self) -> Plan:
        """The layout with no offline plan. If a kernel overwrites a tensor there, it is given more room."""
        problem = to_problem(self.graph)
        if self._short_requests and self.overwritten({}):
            return tflite_micro(problem)
        return self.layout(problem, {})

    def built_in_plan_in(self, pool: str) -> Plan:
        return Plan({name: (pool, place.offset) for name, place in self.built_in_plan.placements.items()})

    @cached_property
    def built_in_overrun(self) -> str | None:
        return self.overrun({})

    @cached_property
    def built_in_arenas(self) -> dict[str, ArenaSize]:
        return self.arenas({})

    @cached_property
    def stored_arenas(self) -> dict[str, ArenaSize]:
        """The arenas of the file as it is, with its offline plan if it has one."""
        return self.arenas(self.stored_offsets) if self.stored_offsets else self.built_in_arenas

    @cached_property
    def instructions(self) -> float:
        """An estimate for the target, with each operator run once."""
        return sum(self._ask(self.target.timed.instructions).values(), 0.0)

    def _ask(self, question: Callable[[Body, Node], _Answer]) -> dict[str, _Answer]:
        """What a method of a build says of each operator, by the operator's name."""
        answers = {}
        for name, (body, node, _) in self.steps.items():
            with malformed(name, node):
                answers[name] = question(body, node)
        return answers

    def converted_edges(self, original: "TfliteModel") -> Iterator[tuple[str, int, tuple[float, int]]]:
        """Each input and output that has another type than in the original, with its scale and zero point."""
        ours = self.contents.bodies[0]
        theirs = original.contents.bodies[0]
        for side, new, old in ("input", ours.inputs, theirs.inputs), ("output", ours.outputs, theirs.outputs):
            for index, (one, other) in enumerate(zip(new, old, strict=False)):
                tensor = ours.tensors[one]
                if tensor.quantization and tensor.type != theirs.tensors[other].type:
                    yield side, index, tensor.quantization

    # What goes wrong

    @cached_property
    def missing_kernels(self) -> dict[str, list[str]]:
        """What the build has no kernel for, with the operators. A custom kernel is the user's to add."""
        missing = defaultdict(list)
        for name, cause in self._ask(self.build.missing_kernel).items():
            node = self.steps[name].node
            if cause and (node.kind in self.target.builds[0].kernels or not node.is_custom):
                missing[cause].append(name)
        return dict(missing)

    @cached_property
    def kernel_faults(self) -> dict[str, str]:
        """The operators that the build's kernels can get wrong whatever the plan, each with the cause."""
        return {name: cause for name, cause in self._ask(self.build.fault).items() if cause}

    def wrong_strip(self) -> str | None:
        """A strip that tiling made and a build of the target gets wrong, with the cause."""
        for model in self.on_each_build if self.is_tiled else ():
            for name, cause in model.kernel_faults.items():
                if is_strip(model.steps[name].body, model.steps[name].node):
                    return f"the kernel of {model.build.name} gets the strip {name!r} wrong: {cause}"
        return None

    def overwritten(self, offsets: Offsets, order: Sequence[str] | None = None) -> str | None:
        """What goes wrong on this build with the tensors at these offsets; None if nothing does."""
        graph = self.graph.with_order(order) if order else self.graph
        plan = self.layout(to_problem(graph), offsets)
        schedule = schedule_of_plan(graph, Rules(in_place=True, overlap=True), plan)
        try:
            validate(schedule_problem(graph, schedule), plan)
        except InvalidPlanError as error:
            return f"on {self.build.name}, {error}"
        return None

    def overrun(self, offsets: Offsets, order: Sequence[str] | None = None) -> str | None:
        """As ``overwritten``, on each build with a kernel that writes more scratch than it asks for."""
        risky = (each for each in self.on_each_build if any(s.needs.overruns for s in each.steps.values()))
        return next(filter(None, (each.overwritten(offsets, order) for each in risky)), None)

    @cached_property
    def builds_left_out(self) -> list[str]:
        """The builds that would take the main graph's offsets for those of the other subgraphs' tensors."""
        has_others = any(body.in_head for body in self.contents.bodies[1:])
        return [build.name for build in self.target.builds if has_others and not build.plans_subgraphs]

    def misread(self, offsets: Offsets) -> Iterator[str]:
        """What the runtime would do wrongly with an offline plan of these offsets."""
        if offsets and self.target is not ANY:
            for name in self.builds_left_out:
                yield f"{name} reads an offline plan wrongly for the tensors of a subgraph"
        for body in self.contents.bodies[1:]:
            # It leaves a variable out if the main graph's tensor of the same number has an offset.
            for tensor, value in zip(body.tensors, self.graph.values, strict=False):
                if tensor.is_variable and value.name in offsets:
                    yield f"under a plan, the runtime gives the subgraph's variable {tensor.name!r} no memory"

    def fault(self) -> str | None:
        """Why the file as it is gives wrong results on its target. The runtime would start all the same."""
        if self.is_from_vela:
            return None  # Its tensors lie inside its scratch tensor by design.
        offsets = self.stored_offsets or {}
        cause = self.wrong_strip() or next(self.misread(offsets), None)
        if cause or not offsets:
            return cause or self.built_in_overrun
        return next(filter(None, (each.overwritten(offsets) for each in self.on_each_build)), None)

    # Plans

    def offsets_in(self, plan: Plan) -> dict[str, int]:
        """What a file can record of a plan: the offsets of its tensors."""
        places = plan.placements
        return {value.name: places[value.name].offset for value in self.graph.values if value.name in places}

    @cached_property
    def stored_offsets(self) -> dict[str, int] | None:
        """The offsets that the file's offline plan gives, by tensor name; None if it has no plan."""
        offsets = _writer.stored_offsets(self.contents)
        if offsets is None:
            return None
        stored = {}
        for value, tensor, offset in zip(self.graph.values, self.contents.tensors, offsets, strict=True):
            if offset == _writer.ONLINE:
                continue
            if tensor.is_variable and not self.is_from_vela:
                raise InvalidPlanError(
                    f"the variable tensor {value.name!r} has an offset, so its state is lost between runs"
                )
            stored[value.name] = offset
        return stored

    @property
    def stored_rules(self) -> Rules | None:
        """None unless the file has a plan that memplan wrote."""
        return _writer.stored_rules(self.contents)

    def stored_plan(self, problem: Problem) -> Plan:
        """The layout that the runtime gives this file, with or without an offline plan, for ``problem``."""
        return self.layout(problem, self.stored_offsets or {})

    def order_of(self, other: "TfliteModel") -> Graph:
        """Our graph in the order of ``other``, which must be the same model."""
        if cause := difference(self.contents, other.contents):
            raise InputError(f"it is not the same model: {cause}")
        names = defaultdict(list)
        for signature, name in zip(self.contents.signatures, self.steps, strict=True):
            names[signature].append(name)
        return self.graph.with_order(names[signature].pop(0) for signature in other.contents.signatures)

    def with_plan(self, graph: Graph, plan: Plan, rules: Rules) -> bytes:
        """The file with the order of ``graph`` and the offsets of ``plan``. Variables stay the runtime's."""
        if head_of(plan) > MAX_HEAD:
            raise InputError(f"the plan takes {head_of(plan):,} bytes, past the runtime's limit of 2 GiB")
        places = plan.placements
        offsets = [places[v.name].offset if v.name in places else _writer.ONLINE for v in graph.values]
        orders = []
        for old, new in zip(bodies(self.graph), bodies(graph), strict=True):
            position = {operator.name: index for index, operator in enumerate(old.operators)}
            orders.append([position[operator.name] for operator in new.operators])
        return _writer.with_plan(self.contents, orders, offsets, rules, self.target.name)

    def without_plan(self) -> bytes:
        return _writer.without_plan(self.contents, self.target.name)


def head_of(plan: Plan) -> int:
    return max(plan.pool_sizes.values(), default=0)
