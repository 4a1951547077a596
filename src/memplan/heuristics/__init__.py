"""Private: planners that follow a fixed rule. Reach them through ``solve(method=...)``."""
