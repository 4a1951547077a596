import base64
import contextlib
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memplan
from memplan import InputError


def dump():
    """Two buffers of one name in mutual conflict, a constant, and a fourth that the root leaves out."""

    def buffer(name, pools, conflicts, kind="0"):
        attrs = {"name_hint": name, "size_bytes": "7", "alignment": "8", "pool_candidates": pools}
        return {"type_key": "tir.usmp.BufferInfo", "attrs": attrs | {"conflicts": conflicts, "kind": kind}}

    nodes = [
        {"type_key": ""},
        {"type_key": "Array", "data": [2, 3, 4]},
        buffer("6", "9", "11", kind="1"),
        buffer("6", "9", "12"),
        buffer("13", "10", "14"),
        buffer("6", "9", "14"),
        {"type_key": "runtime.String", "repr_str": "a"},
        {"type_key": "IntImm", "attrs": {"value": "12"}},
        {"type_key": "IntImm", "attrs": {"value": "16"}},
        {"type_key": "Array", "data": [15]},
        {"type_key": "Array", "data": [16]},
        {"type_key": "Array", "data": [3, 5]},
        {"type_key": "Array", "data": [2]},
        {"type_key": "runtime.String", "repr_b64": base64.b64encode("é".encode()).decode()},
        {"type_key": "Array"},
        {"type_key": "ir.WorkspacePoolInfo", "attrs": {"pool_name": "6", "size_hint_bytes": "17"}},
        {"type_key": "ir.ConstantPoolInfo", "attrs": {"pool_name": "6", "size_hint_bytes": "8"}},
        {"type_key": "IntImm", "attrs": {"value": "-1"}},
    ]
    return {"root": 1, "nodes": nodes, "b64ndarrays": [], "attrs": {"tvm_version": "0.16"}}


def read(folder, document):
    (folder / "dump.json").write_text(json.dumps(document))
    return memplan.read(folder / "dump.json")


def test_a_dump_with_cycles_and_repeated_names_is_recognised_by_its_content(tmp_path):
    problem = read(tmp_path, dump())
    assert [(b.name, b.kind) for b in problem.buffers] == [
        ("a", "input"),
        ("a_2", "intermediate"),
        ("é", "constant"),
    ]
    assert [(p.name, p.capacity, p.kind) for p in problem.pools] == [
        ("a", None, "workspace"),
        ("a_2", 16, "constant"),
    ]
    assert dict(memplan.solve(problem).plan.pool_sizes) == {"a": 28, "a_2": 12}


def test_the_command_solves_a_dump_from_tvm(corpus, tmp_path):
    command = [sys.executable, "-m", "memplan", "solve", corpus / "tvm/save_json/mlp.json", "-o", "plan.json"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert (plan["status"], plan["pool_sizes"]["global_workspace"]) == ("optimal", 405216)
    assert len(plan["placements"]) == 21


def test_pools_and_conflicts_are_read_as_tvm_wrote_them(corpus):
    problem = memplan.read(corpus / "tvm/save_json/three_buffers_two_pools.json")
    assert [(pool.name, pool.capacity) for pool in problem.pools] == [("fast", 128), ("slow", None)]
    assert [(b.name, b.size, b.alignment, b.conflicts, b.pools) for b in problem.buffers] == [
        ("a", 100, 16, ("b",), ("fast", "slow")),
        ("b", 40, 16, ("a", "c"), ("fast", "slow")),
        ("c", 64, 4, ("b",), ("slow",)),
    ]


@pytest.mark.parametrize(
    ("index", "node", "message"),
    [
        (1, {"type_key": "IRModule"}, "node 1 is 'IRModule', where Array is needed"),
        (1, {"type_key": "Array", "data": [1]}, "where tir.usmp.BufferInfo is needed"),
        (11, {"type_key": "Array", "data": [-1]}, "refers to node -1, but has only 18 nodes"),
        (9, {"type_key": "Array"}, "'a' has no pool candidates"),
        (7, {"type_key": "IntImm", "attrs": {"value": "-4"}}, "size_bytes must not be negative"),
        (7, {"type_key": "IntImm", "attrs": {"value": "9" * 5000}}, "must be a whole number"),
        (7, {"type_key": "IntImm"}, "node 7 has no attribute 'value'"),
        (13, {"type_key": "runtime.String", "repr_b64": "*"}, "base64"),
    ],
)
def test_a_corrupt_dump_gets_one_message(tmp_path, index, node, message):
    document = dump()
    document["nodes"][index] = node
    with pytest.raises(InputError, match=f"dump.json: not a usable TVM dump.*{message}"):
        read(tmp_path, document)


def test_a_truncated_dump_is_refused(tmp_path):
    text = json.dumps(dump())
    for end in range(0, len(text), 97):
        (tmp_path / "cut.json").write_text(text[:end])
        with pytest.raises(InputError, match=r"cut\.json"):
            memplan.read(tmp_path / "cut.json")


def test_a_small_dump_cannot_state_billions_of_conflicts(tmp_path):
    document = dump()
    nodes = document["nodes"]
    nodes[1]["data"] = nodes[11]["data"] = list(range(len(nodes), len(nodes) + 8000))
    nodes += [nodes[2]] * 8000
    with pytest.raises(InputError, match="the limit is 50,000,000"):
        read(tmp_path, document)


NUMBERS = st.integers(-2, 20) | st.sampled_from([2**63, 2**70])
JUNK = (
    NUMBERS | NUMBERS.map(str) | st.lists(NUMBERS, max_size=3) | st.sampled_from([None, "", {}, 1.5, "Array"])
)


@settings(max_examples=300)
@given(st.data())
def test_a_mutated_dump_is_read_or_refused_but_never_crashes(tmp_path_factory, data):
    document = dump()
    holders = [
        document,
        *document["nodes"],
        *(node["attrs"] for node in document["nodes"] if "attrs" in node),
    ]
    for _ in range(data.draw(st.integers(1, 3))):
        holder = holders[data.draw(st.integers(0, len(holders) - 1))]
        holder[data.draw(st.sampled_from(sorted(holder)))] = data.draw(JUNK)
    with contextlib.suppress(InputError):
        assert len(read(tmp_path_factory.getbasetemp(), document).buffers) <= 4
