"""Private: the array form of a problem; conflicts, cliques and bounds; the validator and the checkers."""

from memplan.analysis._arrays import (
    UNLIMITED,
    Flags,
    Floats,
    Ints,
    distinct,
    ints,
    order_by,
    range_maxima,
    range_sums,
    renumbering,
    row_starts,
    run_starts,
    spread,
)
from memplan.analysis._bounds import (
    CliqueBound,
    bound_by_cliques,
    clique_bound,
    connected_unions,
    peaks,
    peaks_of,
)
from memplan.analysis._boxes import Boxes, merged, sections_of
from memplan.analysis._certificates import check_cliques, merged_ranges, stretches, subset_positions
from memplan.analysis._cliques import bits_of, clique_cover
from memplan.analysis._conflicts import NO_STEP, Pairs
from memplan.analysis._exhaustion import plan_below
from memplan.analysis._graph import interference_graph
from memplan.analysis._instance import Instance, Sections
from memplan.analysis._judging import objective, validate
from memplan.analysis._peeling import common_neighbours, peeled
from memplan.analysis._prices import PricedProblem
from memplan.analysis._replay import Occupancy, occupancy
from memplan.analysis._units import Layout, Units, units_of
from memplan.analysis._validator import Validator, check_aliases
