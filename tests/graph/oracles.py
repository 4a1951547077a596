"""Random graphs, and slow, plain definitions to hold the library against."""

from itertools import combinations, permutations

from hypothesis import strategies as st

from memplan.graph import Graph, Operator, Subgraph, TensorType, Value


def raw(size):
    return TensorType([size], "uint8")


@st.composite
def graphs(draw, most=6, calls=False):
    """Small graphs with views, in-place operators, overlaps, scratch, mutation and effects."""
    sizes, subgraphs = {}, []

    def fresh(size=None):
        name = f"v{len(sizes)}"
        sizes[name] = size or draw(st.integers(1, 9))
        return name

    def body(outer, count, nested):
        inputs = [fresh() for _ in range(draw(st.integers(1, 2)))]
        own, operators = list(inputs), []
        for _ in range(count):
            reads = draw(st.lists(st.sampled_from(outer + own), max_size=3))
            roles = ["plain", "view", "in_place", "overlaps", "mutates", "effects"] + nested * ["calls"]
            role = draw(st.sampled_from(roles)) if reads else "plain"
            options = {
                "view": True,
                "in_place": reads[:2],
                "overlaps": dict.fromkeys(reads[:1], draw(st.integers(1, 3))),
                "mutates": reads[:1],
                "effects": ["log"],
            }
            if role == "calls":
                if not subgraphs or draw(st.booleans()):
                    inner = body(outer + own, draw(st.integers(0, 3)), False)
                    subgraphs.append(Subgraph(f"s{len(subgraphs)}", *inner))
                options["calls"] = [subgraphs[-1].name]
            if role == "overlaps":
                reads = list(dict.fromkeys(reads))
            same = role == "view" or (role == "in_place" and draw(st.booleans()))
            outputs = [fresh(sizes[reads[0]] if same else None)]
            if draw(st.integers(0, 5)) == 0:
                outputs.append(fresh())
            scratch = draw(st.lists(st.integers(1, 4), max_size=1))
            chosen = {role: options[role]} if role in options else {}
            operators.append(Operator(f"op_{outputs[0]}", role, reads, outputs, scratch=scratch, **chosen))
            own += outputs
        return operators, inputs, draw(st.lists(st.sampled_from(own), min_size=1, max_size=2, unique=True))

    main = body([], draw(st.integers(1, most)), calls)
    return Graph(
        [Value(name, raw(size)) for name, size in sizes.items()], *main, subgraphs=subgraphs, alignment=1
    )


def must_precede(first, second):
    """For two operators of a flat graph, in their given order."""
    return bool(
        set(first.outputs) & set(second.inputs)
        or set(first.mutates) & set(second.inputs)
        or set(first.inputs) & set(second.mutates)
        or set(first.effects) & set(second.effects)
    )


def legal_orders(graph):
    pairs = [(a.name, b.name) for a, b in combinations(graph.operators, 2) if must_precede(a, b)]
    for order in permutations(graph.operator_order):
        if all(order.index(a) < order.index(b) for a, b in pairs):
            yield order


def moments(graph):
    """Every (finished, running) that some parallel schedule passes through."""
    operators = graph.operators
    for count in range(len(operators) + 1):
        for finished in combinations(operators, count):
            ready = [
                b
                for i, b in enumerate(operators)
                if all(a in finished for a in operators[:i] if must_precede(a, b))
            ]
            if all(operator in ready for operator in finished):
                yield finished, [operator for operator in ready if operator not in finished]


def scratch_of(operator):
    return [f"{operator.name}/scratch{index}" for index in range(len(operator.scratch))]


def peak_of(problem):
    """The most bytes at one step: buffers at one offset count once, and an overlap counts for its span."""
    buffers = {buffer.name: buffer for buffer in problem.buffers}

    def root(buffer):
        return root(buffers[buffer.alias.of]) if buffer.alias else buffer.name

    def load(step):
        live = [b for b in buffers.values() if b.lifetime[0] <= step < b.lifetime[1]]
        total = sum(max(b.size for b in live if root(b) == name) for name in {root(b) for b in live})
        for lower in live:
            for upper in (b for b in live if b.name in lower.clearances):
                total -= lower.size + upper.size - max(lower.size, lower.clearances[upper.name] + upper.size)
        return total

    return max(load(b.lifetime[0]) for b in buffers.values())


class Machine:
    """Runs a graph on bytes that remember what they hold, and fails when an operator reads the wrong ones."""

    def __init__(self, graph, problem, plan):
        self.graph, self.memory, self.expected = graph, {}, {}
        starts = {name: place.offset for name, place in plan.placements.items()}
        self.bytes = {b.name: range(starts[b.name], starts[b.name] + b.size) for b in problem.buffers}

    def run(self, body):
        for name in body.inputs:
            self.write(name)
        for operator in body.operators:
            self.start(operator)
            # A loop runs its body more than once.
            for callee in 2 * [each for each in self.graph.subgraphs if each.name in operator.calls]:
                self.run(callee)
                self.check(operator.inputs)
            self.finish(operator)
        self.check(body.outputs)

    def start(self, operator):
        self.check(operator.inputs)
        self.check_kernel(operator)
        for name in (*scratch_of(operator), *operator.mutates):
            self.write(name)
        for name in operator.outputs:
            self.write(name, self.expected[operator.inputs[0]] if self.is_view(operator, name) else None)

    def finish(self, operator):
        spoilt = {*operator.in_place, *operator.overlaps}
        self.check(name for name in operator.inputs if name not in spoilt)
        self.check([*operator.outputs, *scratch_of(operator)])

    def check_kernel(self, operator):
        for output in operator.outputs:
            for source in operator.inputs:
                ours, theirs = self.bytes[output], self.bytes[source]
                if set(ours) & set(theirs) and not self.is_view(operator, output):
                    assert output == operator.outputs[0]
                    if source in operator.overlaps:
                        assert ours.start + operator.overlaps[source] <= theirs.start
                    else:
                        assert source in operator.in_place
                        assert ours.start == theirs.start
                        assert len(ours) <= len(theirs)

    def is_view(self, operator, output):
        return operator.view and output == operator.outputs[0]

    def write(self, name, content=None):
        self.expected[name] = content = content or object()
        self.memory.update((address, (content, i)) for i, address in enumerate(self.bytes[name]))

    def check(self, names):
        for name in names:
            for i, address in enumerate(self.bytes[name]):
                assert self.memory[address] == (self.expected[name], i), f"{name} was overwritten"
