"""Running tasks in child processes, so that a planner can hang or crash alone.

The standard pools will not do: they cannot stop one task, and Dask's workers may not start them.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, BinaryIO, cast

from memplan.study._child import forward, kill_with_descendants, send
from memplan.study._grid import Run
from memplan.study._measure import Measurement
from memplan.study._rows import Outcome
from memplan.study._task import Task

_LOADING_SECONDS = 300
_PROGRAM = "from memplan.study._child import serve; serve()"


def run_locally(tasks: Mapping[Run, Task], jobs: int) -> Generator[tuple[Run, Measurement], None, None]:
    children, threads = Children(), ThreadPoolExecutor(jobs)
    try:
        futures = {threads.submit(children.perform, task): run for run, task in tasks.items()}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        children.close()


class Children:
    """A child process for each thread that asks, kept from task to task and replaced when it is lost."""

    def __init__(self) -> None:
        self._by_thread: dict[int, _Child] = {}
        self._lock = threading.Lock()
        self._closed = False

    def perform(self, task: Task) -> Measurement:
        with self._lock:
            if self._closed:
                raise RuntimeError("the campaign has ended")
            child = self._by_thread.get(threading.get_ident())
            if child is None or not child.alive:
                child = self._by_thread[threading.get_ident()] = _Child()
        return child.perform(task)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for child in self._by_thread.values():
                child.kill()


class _Child:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-P", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
        self._requests = cast(BinaryIO, self._process.stdin)
        self._replies: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def perform(self, task: Task) -> Measurement:
        with suppress(BrokenPipeError):  # A child that has died is noticed below.
            send(self._requests, task)
        started = time.perf_counter()
        try:
            reply = self._replies.get(timeout=_LOADING_SECONDS)
            if reply == "started":
                started = time.perf_counter()
                reply = self._replies.get(timeout=min(task.timeout, threading.TIMEOUT_MAX))
        except Empty:
            self.kill()
            return Measurement(Outcome.TIMEOUT, task.timeout, f"it was stopped after {task.timeout:g} s")
        if isinstance(reply, Measurement):
            return reply
        status = self.kill()
        cause = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return Measurement(Outcome.ERROR, time.perf_counter() - started, f"its process {cause}")

    def kill(self) -> int:
        if self._process.returncode is None:
            kill_with_descendants(self._process.pid)
        with suppress(BrokenPipeError):
            self._requests.close()
        return self._process.wait()

    def _listen(self) -> None:
        forward(cast(BinaryIO, self._process.stdout), self._replies)
        self._replies.put(None)
