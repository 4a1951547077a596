"""What this folder offers to the other folders. Users get only the names in ``memplan.graph``."""

from memplan.graph._graph import (
    Graph,
    Overrides,
    all_operators,
    bodies,
    buffer_sizes,
    has_value,
    same_operators,
    with_scratch,
    with_weights,
)
from memplan.graph._liveness import scratch_names
from memplan.graph._nodes import Operator, Subgraph, Value
from memplan.graph._planning import GraphResult, plan_graph
from memplan.graph._problems import (
    first_schedule,
    lightest_everywhere,
    peak_load,
    schedule_of_plan,
    schedule_problem,
    step_loads,
    to_problem,
)
from memplan.graph._replay import replay_schedule
from memplan.graph._schedule import Rules, Schedule
from memplan.graph._search import Start
from memplan.graph._spilling import plan_spills, spill_problem_of
from memplan.graph._types import TensorType
from memplan.graph.tiling._model import (
    Action,
    Border,
    CopyCost,
    Network,
    Piece,
    SlidingWindow,
    Splits,
    Stage,
    StripCost,
    TileStep,
    Tiling,
    TilingSpec,
)
from memplan.graph.tiling._search import TilingSearch, tiled_steps, with_assumed_sharing
