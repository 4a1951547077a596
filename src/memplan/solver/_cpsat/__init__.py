"""The uses of CP-SAT: the whole model, neighbourhoods of a plan, and the choice of pools."""
