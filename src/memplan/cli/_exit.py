"""Exit statuses."""

from enum import IntEnum


class Exit(IntEnum):
    VALID_PLAN = 0
    REJECTED = 1  # Proven not to fit, or a check found a fault.
    BAD_INPUT = 2
    NO_PLAN = 3
    CRASHED = 70  # EX_SOFTWARE in sysexits.h.
    PIPE_CLOSED = 141
