"""Interrupts, failing engines and awkward surroundings."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import pytest

import memplan
from memplan import MemplanWarning
from memplan.analysis._units import Layout
from memplan.solver._engines import Engines


@pytest.mark.parametrize("method", ["auto", "search", "cpsat"])
def test_ctrl_c_returns_the_best_plan_and_then_works_as_ever(hard, method):
    handler, alarm = (
        signal.getsignal(signal.SIGINT),
        threading.Timer(1.2, os.kill, [os.getpid(), signal.SIGINT]),
    )
    result = memplan.solve(
        hard, method=method, time_limit=None, progress=lambda _: alarm.ident or alarm.start()
    )
    assert (result.interrupted, result.status) == (True, "feasible")
    memplan.validate(hard, result.plan)
    assert signal.getsignal(signal.SIGINT) is handler
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def test_ctrl_c_in_a_notebook_leaves_the_best_plan_in_the_kernel(hard, instances):
    manager, client = pytest.importorskip("jupyter_client.manager").start_new_kernel()
    code = f"""
import memplan
problem = memplan.read({str(instances / "synthetic/tiling_400.csv")!r})
announce = lambda step: step.source == "search" and print("searching", flush=True)
result = memplan.solve(problem, time_limit=None, progress=announce)
assert result.interrupted and result.plan
"""
    signals = [manager.interrupt_kernel]

    def on_output(message):
        if message["msg_type"] == "stream" and signals:
            signals.pop()()

    try:
        assert (
            client.execute_interactive(code, output_hook=on_output, timeout=100)["content"]["status"] == "ok"
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def crash(engines):
    yield 0.0
    raise RuntimeError("broken on purpose")


def overlap_everything(engines):
    best = engines.ledger.best
    engines.ledger.offer(Layout(best.pools, 0 * best.offsets), "search")
    yield 0.0


def prove_too_much(engines):
    engines.ledger.prove(engines.ledger.cost - 1024, "cpsat")
    yield 0.0


def prove_that_nothing_fits(engines):
    engines.ledger.prove(None, "cpsat")
    yield 0.0


@pytest.mark.parametrize(
    ("engine", "warning"),
    [
        (crash, "broken on purpose"),
        (overlap_everything, "invalid"),
        (prove_that_nothing_fits, "contradicts"),
        (prove_too_much, "contradicts"),
    ],
)
def test_a_faulty_engine_costs_a_warning_and_no_false_proof(hard, monkeypatch, engine, warning):
    monkeypatch.setattr(Engines, "search_glued", engine)
    with pytest.warns(MemplanWarning, match=warning):
        result = memplan.solve(hard, work_limit=0.2)
    assert (result.status, result.lower_bound, result.certificate.kind) == ("feasible", 2**20, "clique")
    memplan.validate(hard, result.plan)


def test_two_threads_solve_at_once(hard):
    def solve(seed):
        return memplan.solve(hard, work_limit=0.7, seed=seed)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(solve, [1, 2])) == [solve(1), solve(2)]


def run_python(code, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done


SOLVE = (
    "import sys, memplan; print(memplan.solve(memplan.read(sys.argv[1]), time_limit=60, workers=8).status)"
)


def test_eight_workers_solve_under_a_cpu_quota(hard, instances):
    """A quota stops the whole process for a part of every period, as these signals do."""
    command = [sys.executable, "-c", SOLVE, instances / "synthetic/loose_150.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        for action in cycle([signal.SIGSTOP, signal.SIGCONT]):
            if child.poll() is not None:
                break
            child.send_signal(action)
            time.sleep(0.05)
        assert child.stdout.read() == "optimal\n"


def test_a_read_only_install_compiles_once_into_the_users_cache_and_says_so(instances, tmp_path):
    # A file where the cache folder would go stops root too, which permissions do not.
    shutil.copytree(
        Path(memplan.__file__).parent, tmp_path / "memplan", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "memplan/solver/_skyline/_kernels/__pycache__").touch()
    places = {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    first, second = (run_python(SOLVE, instances / "synthetic/loose_150.csv", **places) for _ in range(2))
    assert (first.stdout, second.stdout) == ("optimal\n", "optimal\n")
    assert (first.stderr.count("Compiling"), second.stderr) == (1, "")
