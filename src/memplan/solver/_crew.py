"""Running engines side by side, in threads, while the caller's thread stays free for Ctrl-C and progress."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from memplan.solver._budget import Budget
from memplan.solver._ledger import Ledger

_THREAD_NAME = "memplan engine"
_POLL_SECONDS = 0.02
# Setting up holds the interpreter lock, so a second thread would only slow a solve this short.
_HEAD_START_SECONDS = 0.01
# How long to wait for a halted engine. One that is importing a library is left to end by itself.
_GRACE_SECONDS = 0.06


@dataclass
class Task:
    """An engine at work. Each step yields the work it took; ``share`` weighs it against its thread's others.

    It first runs once its thread has done ``delay`` of work.
    """

    name: str
    steps: Iterator[float]
    share: float = 1.0
    delay: float = 0.0
    spent: float = 0.0

    @property
    def turn(self) -> float:
        return self.delay + self.spent / self.share


def run_crew(shifts: Sequence[list[Task]], ledger: Ledger, budget: Budget, tick: Callable[[], None]) -> None:
    """Run each list of tasks in a thread until the ledger is done, the budget ends, or all tasks have."""
    finished = threading.Semaphore(0)
    threads = [
        threading.Thread(target=_work, name=_THREAD_NAME, args=(tasks, ledger, budget, finished))
        for tasks in shifts
    ]
    try:
        threads[0].start()
        ended = finished.acquire(timeout=min(_HEAD_START_SECONDS, budget.seconds_left))
        followers = [] if ledger.done else threads[1:]
        for thread in followers:
            thread.start()
        running = 1 + len(followers) - ended
        while running and not (budget.seconds_left <= 0 or (ledger.done and not budget.deterministic)):
            running -= finished.acquire(timeout=min(_POLL_SECONDS, budget.seconds_left))
            tick()
    finally:
        _stand_down(threads, budget)


def engines_are_running() -> bool:
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())


def _work(tasks: list[Task], ledger: Ledger, budget: Budget, finished: threading.Semaphore) -> None:
    while tasks and not ledger.done and not budget.expired():
        task = min(tasks, key=lambda task: task.turn)
        started = time.perf_counter()
        try:
            work = next(task.steps)
        except StopIteration:
            tasks.remove(task)
        except Exception as error:
            tasks.remove(task)
            if not budget.halted[0]:
                ledger.complain(f"{task.name} failed and was left out: {type(error).__name__}: {error}")
        else:
            task.spent += work if budget.deterministic else max(work, time.perf_counter() - started)
            budget.work_left -= work
    finished.release()


def _stand_down(threads: list[threading.Thread], budget: Budget) -> None:
    give_up = time.perf_counter() + _GRACE_SECONDS
    budget.halt()
    for thread in threads:
        while thread.is_alive() and time.perf_counter() < give_up:
            thread.join(0.005)
            budget.halt()  # Again, as CP-SAT ignores a stop that comes just before it starts.
