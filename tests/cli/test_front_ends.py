"""The protocol and the registry, seen through a front end of a few lines."""

import json
import time

import pytest

import memplan
from memplan import cli as cli_package
from memplan.frontends import Model, PlannedModel, Report, _registry
from memplan.graph import Graph, Operator, TensorType, Value
from memplan.integrations.models import ModelKeywords, plan_model


class Chain(Model):
    """A file of sizes, each that of a tensor made from the one before."""

    takes = frozenset({"arena"})

    @classmethod
    def read(cls, path, options):
        sizes = [int(size) for size in path.read_text().split()]
        values = [Value(f"t{i}", TensorType((size,), "uint8")) for i, size in enumerate(sizes)]
        operators = [Operator(f"op{i}", "f", [f"t{i}"], [f"t{i + 1}"]) for i in range(len(sizes) - 1)]
        return cls(path, options, Graph(values, operators, ["t0"], [values[-1].name]))

    def plan(self, starts, solving):
        Chain.limits.append(solving.budget.left)
        return ChainPlan(**vars(super().plan(starts, solving)))


class ChainPlan(PlannedModel):
    def _own_report(self, budget):
        fits = self.objective <= (self._model.options.arena or 2**30)
        return Report([("chain", "it fits" if fits else "it is too long")], {"fits": fits}, failed=not fits)


@pytest.fixture
def chain(file, monkeypatch):
    monkeypatch.setitem(_registry.FRONT_ENDS, lambda: Chain, (".chain",))
    monkeypatch.setattr(Chain, "limits", [], raising=False)
    return file("model.chain", "16 32 64 16")


def test_one_class_and_one_line_make_a_front_end(chain, cli, printed, tmp_path):
    found = printed("solve", chain, "-o", tmp_path / "plan.json")
    assert (found["objective"], found["model"]["peak_operator"], found["model"]["fits"]) == (96, "op1", True)
    assert printed("check", chain, tmp_path / "plan.json")["status"] == "optimal"
    assert len(memplan.read(chain).buffers) == 4
    assert plan_model(chain).report == found["model"]


def test_a_front_ends_report_can_fail_the_command_and_nothing_is_written(chain, cli, tmp_path):
    status, out, _ = cli("solve", chain, "--arena", 95, "-o", tmp_path / "plan.json")
    assert (status, "it is too long" in out, (tmp_path / "plan.json").exists()) == (1, True, False)
    status, out, _ = cli("solve", chain, "--arena", 95, "-o", tmp_path / "plan.json", "--json")
    assert (status, json.loads(out)["output"]) == (1, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tile"], "the .chain format does not take --tile"),
        (["--target", "reference"], "does not take --target"),
        (["--keep", "t1"], "does not take --keep"),
        (["--dim", "N=1"], "does not take --dim"),
        (["--max-extra-compute", 5], "needs --tile"),
        (["--count-weights"], "--count-weights needs a fast and a slow --pool"),
        (["--spill"], "--pool"),
        (["--pool", "a=1K", "--capacity", "1K"], "with --pool, give each pool its own size"),
        (["--pool", "a=1K", "--pool", "a"], "given twice"),
        (["--pool", "a=lots"], "'lots' is not a size"),
        (["--parallel", "--reorder"], "exclude each other"),
        (["--ignore-offsets"], "only for problem files"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(flags, message, chain, cli):
    status, out, err = cli("solve", chain, *flags)
    assert (status, out, message in err) == (2, "", True)


def test_the_time_limit_includes_the_reports_baseline(chain, cli, monkeypatch):
    clock, spent = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(spent))
    monkeypatch.setattr(Chain, "baseline", property(lambda _: spent.__setitem__(slice(None), [60]) or 96))
    cli("solve", chain, "--time-limit", 100)
    assert (spent, Chain.limits[0] <= 40) == ([60], True)


@pytest.mark.parametrize(("reading", "least", "most"), [(60, 30, 40), (500, 9, 10)])
def test_the_time_limit_includes_reading(reading, least, most, chain, cli, monkeypatch):
    clock, read, spent = time.perf_counter, Chain.read, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(spent))
    monkeypatch.setattr(Chain, "read", lambda *arguments: spent.append(reading) or read(*arguments))
    cli("solve", chain, "--time-limit", 100)
    plan_model(chain, time_limit=100)
    assert [least < limit <= most for limit in Chain.limits] == [True, True]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"tile": True}, "does not take `tile`"),
        ({"max_extra_compute": 5}, "needs `tile`"),
        ({"staged": True}, "needs `spill`"),
        ({"verify": True}, "does not take `verify`"),
        ({"time_limit": -1}, "not -1$"),
    ],
)
def test_an_error_in_python_names_the_keyword_and_the_value_given(keywords, message, chain):
    with pytest.raises(memplan.InputError, match=message):
        plan_model(chain, **keywords)


def test_each_flag_of_solve_is_a_keyword_of_plan_model():
    about_files = {"file", "output", "as_json", "ignore_offsets"}
    flags = {parameter.name for parameter in cli_package.solve.params} - about_files
    assert flags - ModelKeywords.__optional_keys__ == {"warm_start"}


def test_a_planned_model_has_the_figures_of_a_result(chain):
    planned = plan_model(chain)
    assert (planned.status, planned.objective, planned.lower_bound, planned.gap) == ("optimal", 96, 96, 0)
    assert (planned.problem.meta, planned.problem.origin.operators[1]) == ({}, "op0")


def test_a_model_that_cannot_hold_a_plan_is_not_checked_alone(chain, cli):
    status, _, err = cli("check", chain)
    assert (status, "memplan check MODEL PLAN" in err) == (2, True)


def test_a_parallel_plan_keeps_branches_apart(cli, printed, two_branches, tmp_path):
    in_order = printed("solve", two_branches, "-o", tmp_path / "in_order.json")["objective"]
    parallel = printed("solve", two_branches, "--parallel", "-o", tmp_path / "parallel.json")["objective"]
    assert (in_order, parallel) == (3 * 256, 5 * 256)
    assert cli("check", two_branches, tmp_path / "parallel.json", "--parallel").status == 0
    assert cli("check", two_branches, tmp_path / "in_order.json", "--parallel").status == 1


def test_the_caveat_on_sharing_is_about_the_users_own_kernels(chain, cli):
    _, _, err = cli("solve", chain, "--in-place")
    assert "figures are for --in-place: such sharing is safe only if your kernels allow it" in err
