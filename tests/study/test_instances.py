import csv
import json
from pathlib import Path

import pytest

import memplan
from memplan.cli._app import main

INSTANCES = Path(__file__).parents[2] / "instances"
INDEX = list(csv.DictReader((INSTANCES / "index.csv").read_text().splitlines()))


def test_the_index_lists_every_instance_and_every_plan():
    files = [path for folder in ("tvm", "torch", "synthetic") for path in (INSTANCES / folder).iterdir()]
    assert sorted(INSTANCES / row["file"] for row in INDEX) == sorted(files)
    assert sorted(path.stem for path in (INSTANCES / "best").iterdir()) == sorted(path.stem for path in files)
    assert all(row["origin"] and row["licence"] for row in INDEX)


@pytest.mark.parametrize("row", INDEX, ids=lambda row: row["file"])
def test_each_figure_of_the_index_has_its_evidence(row, capsys):
    file = INSTANCES / row["file"]
    assert len(memplan.read(file).buffers) == int(row["buffers"])
    with pytest.raises(SystemExit, match="0"):
        main(["check", str(file), str(INSTANCES / f"best/{file.stem}.json"), "--json", "--time-limit", "120"])
    checked = json.loads(capsys.readouterr().out)
    assert checked["evidence"] in ("clique", "subset")
    assert (checked["lower_bound"], checked["objective"]) == (int(row["lower_bound"]), int(row["best_plan"]))
    assert row["best_known"] == (row["planted_optimum"] or row["best_plan"])
    assert row["planted_optimum"] in ("", row["lower_bound"])
