"""Private: the engines behind ``memplan.solve``."""
