"""The interference graph, and its cliques."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from memplan.analysis._conflicts import Conflicts
from memplan.model._buffer import Buffer
from memplan.model._checks import MAX_CONFLICTS
from memplan.model._errors import InputError
from memplan.model._problem import NODE_FIELDS, Problem

if TYPE_CHECKING:
    import networkx as nx

# Listing maximal cliques stops after this many members in all: a graph can have exponentially many.
_LISTED_MEMBERS = 1_500_000
_HEAVIEST_KEPT = 64


def interference_graph(problem: Problem) -> nx.Graph[str]:
    """A node for each buffer, named after it, and an edge for each pair that must be kept apart.

    Nodes carry the buffer's fields, so :meth:`Problem.from_graph` gives back an equivalent problem.
    Where gaps let two buffers overlap in part, that appears in the nodes' ``clearances``.
    """
    import networkx as nx

    conflicts = Conflicts(problem)
    if conflicts.count > MAX_CONFLICTS:
        raise InputError(f"the graph would have {conflicts.count:,} edges; the limit is {MAX_CONFLICTS:,}")
    graph: nx.Graph[str] = nx.Graph(name=problem.name, pools=problem.pools)
    for buffer in problem.buffers:
        fields: dict[str, Any] = {key: getattr(buffer, key) for key in ("size", "lifetime", *NODE_FIELDS)}
        graph.add_node(buffer.name, **fields | {"clearances": {}})
    for pairs in conflicts.blocks(np.arange(len(problem.buffers))):
        for i, j, above in zip(pairs.one.tolist(), pairs.other.tolist(), pairs.above.tolist(), strict=True):
            one, other = problem.buffers[i], problem.buffers[j]
            if above < one.size:
                graph.nodes[one.name]["clearances"][other.name] = above
            if i < j and not may_overlap(problem, one, other):
                graph.add_edge(one.name, other.name)
    return graph


def may_overlap(problem: Problem, one: Buffer, other: Buffer) -> bool:
    """Whether either buffer is an alias of the other, directly or through further aliases."""
    for buffer, target in ((one, other), (other, one)):
        while buffer.alias:
            if buffer.alias.of == target.name:
                return True
            buffer = problem.buffers[problem._positions[buffer.alias.of]]
    return False


def clique_cover(edges: list[tuple[int, int]], sizes: list[int], hurry: Callable[[], bool]) -> list[list[int]]:
    """Cliques that hold every edge, the heaviest first.

    The heaviest clique of all is among them unless the graph has too many, or ``hurry`` cuts the listing short.
    """
    import networkx as nx

    graph: nx.Graph[int] = nx.Graph(edges)
    cliques = sorted(_maximal_cliques(graph, hurry), key=lambda clique: -sum(map(sizes.__getitem__, clique)))
    uncovered = {node: set(graph[node]) for node in graph}
    cover = []
    for rank, clique in enumerate(cliques):
        if rank < _HEAVIEST_KEPT or not (hurry() or all(uncovered[node].isdisjoint(clique) for node in clique)):
            cover.append(sorted(clique))
            _strike(uncovered, clique)
    neighbours = {node: set(graph[node]) for node in graph if uncovered[node]}
    for node in neighbours:
        while uncovered[node] and not hurry():
            cover.append(_grown(node, neighbours, uncovered[node], sizes))
            _strike(uncovered, cover[-1])
    return cover + [[node, other] for node in neighbours for other in sorted(uncovered[node]) if node < other]


def _maximal_cliques(graph: nx.Graph[int], hurry: Callable[[], bool]) -> Iterator[list[int]]:
    import networkx as nx

    members = 0
    for count, clique in enumerate(nx.find_cliques(graph)):
        yield clique
        members += len(clique) + 20
        if members > _LISTED_MEMBERS or (count >= _HEAVIEST_KEPT and hurry()):
            return


def _strike(uncovered: dict[int, set[int]], clique: list[int]) -> None:
    for node in clique:
        uncovered[node].difference_update(clique)


def _grown(node: int, neighbours: dict[int, set[int]], wanted: set[int], sizes: list[int]) -> list[int]:
    """A clique around ``node`` that takes the ``wanted`` neighbours first, and the heavy ones next."""
    clique, fitting = [node], set(neighbours[node])
    for other in sorted(fitting, key=lambda other: (other not in wanted, -sizes[other], other)):
        if other in fitting and other in neighbours:
            clique.append(other)
            fitting &= neighbours[other]
    return sorted(clique)
