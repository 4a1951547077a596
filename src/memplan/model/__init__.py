"""Private: the values that every other part exchanges. Import them from ``memplan``."""
