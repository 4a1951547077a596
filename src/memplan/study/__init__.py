"""Measure planners: comparisons, campaigns, counter-examples and generated problems."""

from memplan.study._generators import FAMILIES, generate

__all__ = ["FAMILIES", "generate"]
