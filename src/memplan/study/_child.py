"""The program in a campaign's child process: tasks come in on standard input, and measurements go out."""

import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from queue import SimpleQueue
from typing import Any, BinaryIO

from memplan.study._measure import Measurement, measure, prepare
from memplan.study._rows import Outcome
from memplan.study._task import Task

# Tasks come instance by instance.
_load_problem = lru_cache(maxsize=1)(pickle.loads)


def kill_with_descendants(process_id: int) -> None:
    """A child leads its own process group, so this also ends any program that a planner started."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(process_id, signal.SIGTERM)
        else:
            os.killpg(process_id, signal.SIGKILL)


def forward(stream: BinaryIO, messages: SimpleQueue[Any]) -> None:
    """Pass on each pickle in ``stream``, until its writer is gone."""
    with stream, suppress(EOFError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(stream))


def send(stream: BinaryIO, message: object) -> None:
    pickle.dump(message, stream)
    stream.flush()


def serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a planner reads or prints must not touch the messages.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    tasks: SimpleQueue[Task] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, tasks), daemon=True).start()
    while True:
        send(replies, _perform(tasks.get(), replies))


def _listen(requests: BinaryIO, tasks: SimpleQueue[Task]) -> None:
    forward(requests, tasks)
    # The parent has died; a hung planner must not outlive it.
    kill_with_descendants(os.getpid())


def _perform(task: Task, replies: BinaryIO) -> Measurement:
    sys.path += [folder for folder in task.folders if folder not in sys.path]
    try:
        problem, planner = _load_problem(task.problem), pickle.loads(task.planner)
    except Exception as error:
        return Measurement(Outcome.ERROR, 0, f"it cannot be loaded: {type(error).__name__}: {error}")
    prepare(planner)
    send(replies, "started")
    return measure(problem, planner, task.seed)
