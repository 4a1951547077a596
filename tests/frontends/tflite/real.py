"""The check that ``verify`` makes, but in this process, which saves starting two for each model."""

from unittest import mock

from memplan.frontends.tflite import _interpreter, _verification
from memplan.frontends.tflite._model import TfliteModel


def run_both(original, planned, invocations=3):
    """What ``verify`` finds, but for the smallest arenas; raises InvalidPlanError if any tensor differs."""
    with mock.patch.object(_verification, "run_in_child", _in_process):
        return _verification.verify(TfliteModel.parse(original), planned, invocations, 60)


def _in_process(function, trial, time_limit):
    # The search for the smallest arena forks, which is slow and unsafe in a large process with threads.
    with mock.patch.object(_interpreter, "_smallest_arena", return_value=None):
        return function(trial)
