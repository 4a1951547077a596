"""When to stop: at a deadline or, for results that do not depend on the machine, after an amount of work."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np


class Clock:
    """Seconds since a solve began, less the time spent compiling kernels."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._paused_at: float | None = None

    def now(self) -> float:
        paused_at = self._paused_at
        return (time.perf_counter() if paused_at is None else paused_at) - self._started

    def pause(self) -> None:
        if self._paused_at is None:
            self._paused_at = time.perf_counter()

    def resume(self) -> None:
        if self._paused_at is not None:
            self._started += time.perf_counter() - self._paused_at
            self._paused_at = None


class Budget:
    """Ends at ``deadline`` on the clock or after ``work``, whose unit is about a second of one core."""

    def __init__(self, clock: Clock, deadline: float = math.inf, work: float = math.inf) -> None:
        self.clock, self.deadline, self.work_left = clock, deadline, work
        self.deterministic = math.isfinite(work)
        # An array, so that compiled kernels can watch it.
        self.halted = np.zeros(1, np.int64)
        self._brakes: list[Callable[[], None]] = []
        self._lock = threading.Lock()

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.deadline - self.clock.now())

    def expired(self) -> bool:
        return bool(self.halted[0]) or self.work_left <= 0 or self.clock.now() >= self.deadline

    def share(self, fraction: float, most: float = math.inf) -> "Budget":
        """A budget for part of what is left, to be halted on its own. Its work is taken from this one's."""
        if self.deterministic:
            work = min(most, max(0.0, self.work_left) * fraction)
            self.work_left -= work
            return Budget(self.clock, work=work)
        return Budget(self.clock, self.clock.now() + min(most, self.seconds_left * fraction))

    def halt(self) -> None:
        self.halted[0] = 1
        with self._lock:
            for brake in self._brakes:
                brake()

    @contextmanager
    def braked_by(self, brake: Callable[[], None]) -> Iterator[None]:
        """Within the block, halting also calls ``brake``."""
        with self._lock:
            self._brakes.append(brake)
        try:
            yield
        finally:
            with self._lock:
                self._brakes.remove(brake)
