"""Private: files in and out. Import ``read``, ``read_plan`` and ``write`` from ``memplan``."""
