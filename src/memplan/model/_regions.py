"""What a plan asks of the real memory behind each pool."""

import math
from typing import NamedTuple

from memplan.model._checks import MAX_ALIGNMENT
from memplan.model._errors import InputError
from memplan.model._plan import Plan
from memplan.model._problem import Problem


class Region(NamedTuple):
    """``size`` bytes at an address that leaves ``remainder`` when divided by ``alignment``."""

    size: int
    alignment: int
    remainder: int


def pool_regions(problem: Problem, plan: Plan) -> dict[str, Region]:
    """For each pool, the memory in which every buffer of a valid ``plan`` has an aligned address."""
    sizes = {pool.name: 0 for pool in problem.pools}
    alignments = dict.fromkeys(sizes, 1)
    for buffer in problem.buffers:
        pool, offset = plan.placements[buffer.name]
        sizes[pool] = max(sizes[pool], offset + buffer.size)
        alignments[pool] = math.lcm(alignments[pool], buffer.alignment)
        if alignments[pool] > MAX_ALIGNMENT:
            raise InputError(f"pool {pool!r}: its buffers' alignments have no common multiple up to 2^32")
    return {
        pool.name: Region(sizes[pool.name], alignments[pool.name], pool.base % alignments[pool.name])
        for pool in problem.pools
    }
