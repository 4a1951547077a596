"""Pools and spilling on the command line, for problems and for models."""

import json

import pytest

from memplan.integrations.models import plan_model

# The fast pool holds one buffer. Staying put, 'long' takes it and 'short' costs 3 x 8; with a store and a
# load of 'long', both are fast at every use.
PROBLEM = {
    "version": 2,
    "pools": [{"name": "sram", "capacity": 8, "cost": 0}, {"name": "dram", "cost": 0, "access_cost": 1}],
    "buffers": [
        {"name": "long", "size": 8, "lifetime": [0, 7], "uses": [0, 1, 5, 6]},
        {"name": "short", "size": 8, "lifetime": [2, 5], "uses": [2, 3, 4]},
    ],
}
POOLS = ["--pool", "sram=512", "--pool", "dram"]


@pytest.fixture
def problem(file):
    return file("p.json", json.dumps(PROBLEM))


def test_the_traffic_stands_beside_all_in_slow_and_names_what_costs_most(cli, printed, problem):
    traffic = printed("solve", problem)["traffic"]
    assert traffic == {"total": 24, "all_in_slow": 56, "first_fit": 24, "costliest": {"short": 24}}
    out = cli("solve", problem).out
    assert all(
        text in out for text in ("24 bytes to and from dram", "56 (this plan saves 32", "24 for short")
    )


@pytest.mark.parametrize("flags", [[], ["--staged"]])
def test_a_spill_plan_is_saved_and_checked(flags, cli, printed, problem, tmp_path):
    found = printed("solve", problem, "--spill", *flags, "-o", tmp_path / "plan.json")
    assert (found["status"], found["objective"], found["traffic"]["costliest"]) == (
        "optimal",
        16,
        {"long": 16},
    )
    checked = printed("check", problem, tmp_path / "plan.json", *flags)
    assert (checked["objective"], checked["pool_sizes"]) == (16, {"sram": 8, "dram": 8})
    assert "1 store, 1 load" in cli("solve", problem, "--spill", *flags).out


def test_spilling_starts_from_a_static_plan(printed, problem, tmp_path):
    static = printed("solve", problem, "-o", tmp_path / "static.json")
    flags = "--spill", "--method", "least-recently-used", "--warm-start", tmp_path / "static.json"
    assert printed("solve", problem, *flags)["objective"] <= static["objective"]


def test_a_spill_plans_stated_sizes_are_checked_and_missing_ones_worked_out(cli, printed, problem, file):
    plan = printed("solve", problem, "--spill")
    plan["pool_sizes"]["sram"] = 4
    assert cli("check", problem, file("plan.json", json.dumps(plan))).status == 1
    del plan["pool_sizes"]
    assert printed("check", problem, file("plan.json", json.dumps(plan)))["pool_sizes"] == {
        "sram": 8,
        "dram": 8,
    }


def test_check_rejects_a_spill_plan_in_which_two_buffers_meet(cli, printed, problem, file):
    plan = printed("solve", problem, "--spill")
    plan["residences"]["long"] = [{"start": 0, "end": 7, "offset": 0}]
    plan = {"version": 2, "residences": plan["residences"], "placements": {}}
    status, out, _ = cli("check", problem, file("plan.json", json.dumps(plan)))
    assert (status, "long" in out, "short" in out) == (1, True, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--staged"], "needs --spill"),
        (["--spill", "--just-fit"], "--just-fit"),
        (["--spill", "-o", "plan.csv"], "write .json, .h or .c"),
        (["--pool", "sram=1K"], "--pool is only for model files"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(flags, message, cli, problem):
    status, _, err = cli("solve", problem, *flags)
    assert (status, message in err) == (2, True)


def test_a_models_traffic_is_counted_from_its_graph(printed, two_branches, tmp_path):
    found = printed("solve", two_branches, *POOLS, "-o", tmp_path / "plan.json")
    assert 0 < found["objective"] == found["traffic"]["total"] < found["traffic"]["all_in_slow"]
    assert found["pool_sizes"]["sram"] <= 512
    assert printed("check", two_branches, tmp_path / "plan.json", *POOLS)["objective"] == found["objective"]
    planned = plan_model(two_branches, pools={"sram": 512, "dram": None})
    assert planned.report["traffic"] == found["traffic"]


def test_counted_weights_add_their_reads_to_the_traffic(printed, two_branches):
    roomy = ["--pool", "sram=1M", "--pool", "dram"]
    assert printed("solve", two_branches, *roomy)["objective"] == 0
    assert printed("solve", two_branches, *roomy, "--count-weights")["traffic"]["costliest"] == {"w": 256}


def test_the_report_says_that_weights_are_outside_the_pool(cli, two_branches):
    assert "256 bytes, outside the pool" in cli("solve", two_branches, "--capacity", "1K").out


def test_a_model_is_spilled_checked_and_written_as_c(cli, printed, two_branches, tmp_path):
    flags = ["--pool", "sram=768", "--pool", "dram"]
    found = printed("solve", two_branches, *flags, "--spill", "--staged", "-o", tmp_path / "plan.json")
    assert printed("check", two_branches, tmp_path / "plan.json", *flags)["objective"] == found["objective"]
    assert cli("solve", two_branches, *flags, "--spill", "--staged", "-o", tmp_path / "net.h").status == 0
    assert all(word in (tmp_path / "net.h").read_text().lower() for word in ("sram", "dram", "transfer"))
    planned = plan_model(two_branches, pools={"sram": 768, "dram": None}, spill=True, staged=True)
    assert planned.result.objective == found["objective"] > 0


def test_a_model_shares_bytes_and_spills_and_is_checked_without_the_flag(printed, small_cnn, tmp_path):
    pools = ["--pool", "sram=40K", "--pool", "dram"]
    flags = [*pools, "--spill", "--work-limit", 0.3]
    shared = printed("solve", small_cnn, *flags, "--in-place", "-o", tmp_path / "plan.json")
    assert 0 < shared["objective"] < printed("solve", small_cnn, *flags)["objective"]
    assert printed("check", small_cnn, tmp_path / "plan.json", *pools)["objective"] == shared["objective"]


@pytest.mark.parametrize("flags", [[], ["--spill"]])
def test_checking_a_plan_for_pools_asks_for_them(flags, cli, two_branches, tmp_path):
    cli("solve", two_branches, *POOLS, *flags, "-o", tmp_path / "plan.json")
    status, _, err = cli("check", two_branches, tmp_path / "plan.json")
    assert (status, "give the --pool flags" in err) == (2, True)


def test_first_fit_pays_for_loading_the_input_as_a_spill_plan_does(printed, two_branches):
    traffic = printed("solve", two_branches, "--pool", "sram=1M", "--pool", "dram", "--spill")["traffic"]
    assert (traffic["total"], traffic["first_fit"]) == (256, 256)


def test_a_staged_operator_that_cannot_fit_is_named(cli, two_branches):
    status, out, _ = cli("solve", two_branches, *POOLS, "--spill", "--staged")
    assert (status, "Add" in out, "256" in out) == (1, True, True)


def test_a_tflite_file_holds_one_arena(cli, small_cnn, tmp_path):
    flags = ["--pool", "sram=32K", "--pool", "dram", "--work-limit", 0.1]
    status, _, err = cli("solve", small_cnn, *flags, "-o", tmp_path / "out.tflite")
    assert (status, "one arena" in err, ".json" in err) == (2, True, True)
    assert cli("solve", small_cnn, *flags, "-o", tmp_path / "out.h").status == 0
