"""Private: planners that follow a fixed rule. Reach them through ``solve(method=...)``."""

from memplan.heuristics._eviction import EVICTION_BASELINES, evicting
from memplan.heuristics._greedy import (
    GREEDY_PLANNERS,
    Order,
    Packer,
    by_size,
    by_traffic,
    lengths,
    with_earlier_pools,
)
from memplan.heuristics._intervals import round_up
from memplan.heuristics._onert import onert_bump, onert_first_fit, onert_wic
from memplan.heuristics._registry import BASELINES, ENGINES, PLANNERS, Planner, find_planner
from memplan.heuristics._tflite_micro import tflite_micro
from memplan.heuristics._tvm_hill_climb import tvm_hill_climb
from memplan.heuristics._visits import NO_HOME, Itinerary, Pieces, Visits, visits_of
