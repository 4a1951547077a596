import copy
import json
import pickle

import pytest

from memplan import InputError, NoPlanError
from memplan.integrations import usmp
from memplan.integrations.usmp import BufferInfo, BufferInfoKind, ConstantPoolInfo, WorkspacePoolInfo

RAM = WorkspacePoolInfo("ram")


def ring(count, size=1):
    infos = [BufferInfo(f"b{i}", size, [RAM]) for i in range(count)]
    for i, info in enumerate(infos):
        info.set_conflicts([infos[i - 1], infos[(i + 1) % count]])
    return infos


def test_equality_and_hash_are_structural_and_survive_long_cycles():
    ours, theirs = ring(3000), ring(3000)
    assert ours == theirs
    assert {ours[0]: "found"}[theirs[0]] == "found"
    assert "conflicts ['b1', 'b2999']" in repr(ours[0])
    theirs[0].set_conflicts([theirs[1], theirs[0], theirs[-1], theirs[1]])
    assert ours[0] == theirs[0]
    theirs[0].set_conflicts([theirs[1]])
    assert ours[0] != theirs[0]
    assert hash(ours[0]) == hash(theirs[0])


@pytest.mark.parametrize(
    "change",
    [
        {"name_hint": "b"},
        {"size_bytes": 2},
        {"alignment": 2},
        {"kind": BufferInfoKind.OUTPUT},
        {"pool_candidates": [ConstantPoolInfo("ram")]},
    ],
)
def test_every_field_counts_in_equality(change):
    fields = {"name_hint": "a", "size_bytes": 1, "pool_candidates": [RAM]}
    assert BufferInfo(**fields) == BufferInfo(**fields) != BufferInfo(**fields | change)


def test_a_ring_of_five_needs_three_whatever_the_memory_pressure():
    infos = ring(5)
    allocations = usmp.plan(infos, 1000)
    assert usmp.allocated_sizes(allocations) == {RAM: 3}
    assert all(allocations[info] != allocations[other] for info in infos for other in info.conflicts)
    assert allocations[copy.deepcopy(infos[2])] == allocations[infos[2]]
    assert list(pickle.loads(pickle.dumps(allocations)).items()) == list(allocations.items())


def test_equal_buffers_that_conflict_get_their_own_places():
    a, b = BufferInfo("same", 4, [RAM]), BufferInfo("same", 4, [RAM])
    a.set_conflicts([b])
    b.set_conflicts([a])
    allocations = usmp.plan([a, b, a])
    assert a == b
    assert (len(allocations), {allocations[a].byte_offset, allocations[b].byte_offset}) == (2, {0, 4})


def test_pools_keep_their_size_hints_and_constants_their_own_bytes():
    fast, rom = WorkspacePoolInfo("fast", 100, cost=0), ConstantPoolInfo("rom")
    a, b = BufferInfo("a", 90, [fast, RAM]), BufferInfo("b", 40, [fast, RAM], 16, BufferInfoKind.INPUT)
    a.set_conflicts([b, BufferInfo("not planned", 1, [RAM])])
    weights = [BufferInfo(name, 12, [rom], 16) for name in "vw"]
    sizes = usmp.allocated_sizes(usmp.plan([*weights, a, b]))
    assert list(sizes.items()) == [(fast, 90), (RAM, 40), (rom, 28)]
    kinds = [buffer.kind for buffer in usmp.to_problem([a, b, *weights]).buffers]
    assert kinds == ["intermediate", "input", "constant", "constant"]


def test_a_size_hint_that_cannot_be_met_is_an_error_not_an_overlap():
    infos = [BufferInfo(f"b{size}", size, [WorkspacePoolInfo("small", 100)]) for size in (50, 40, 30)]
    for info in infos:
        info.set_conflicts(infos)
    with pytest.raises(NoPlanError, match=r"infeasible.*120"):
        usmp.plan(infos)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BufferInfo("a", -1, [RAM]), "'a': size_bytes must not be negative"),
        (lambda: BufferInfo("a", 1, []), "'a' has no pool candidates"),
        (lambda: BufferInfo("a", 1, RAM), "must be a list"),
        (lambda: BufferInfo("a", 1, [RAM], 0), "alignment must be at least 1"),
        (lambda: BufferInfo("a", 1, [RAM]).set_conflicts(["b"]), "must hold BufferInfo"),
        (lambda: WorkspacePoolInfo("p", -2), "size_hint_bytes"),
    ],
)
def test_bad_fields_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("algorithm", ["tvm_greedy_by_size", "tvm_greedy_by_conflicts", "tvm_hill_climb"])
def test_tvms_own_algorithms_give_tvms_recorded_allocations(corpus, algorithm):
    cases = json.loads((corpus / "tvm/golden.json").read_text())["cases"]
    cases = [case for case in cases if case["results"][algorithm].get("faults") == []]
    assert cases
    for case in cases:
        pools = {p["name"]: WorkspacePoolInfo(p["name"], p["size_hint"] or -1) for p in case["pools"]}
        infos = {
            b["name"]: BufferInfo(b["name"], b["size"], [pools[name] for name in b["pools"]], b["alignment"])
            for b in case["buffers"]
        }
        for buffer in case["buffers"]:
            infos[buffer["name"]].set_conflicts(infos[name] for name in buffer["conflicts"])
        found = usmp.plan(infos.values(), case["memory_pressure"], method=algorithm.replace("_", "-"))
        places = {info.name_hint: [pool.pool_name, offset] for info, (pool, offset) in found.items()}
        assert places == case["results"][algorithm]["placements"]


def test_a_conflict_listed_on_one_side_holds_whatever_the_repeats():
    a, b = (BufferInfo(name, 4, [RAM]) for name in "ab")
    a.set_conflicts([b, a, b])
    assert usmp.allocated_sizes(usmp.plan([a, b])) == {RAM: 8}


def test_a_buffer_leaves_its_first_pool_for_bytes_that_are_paid_for_anyway():
    a, b = BufferInfo("a", 4, [WorkspacePoolInfo("first"), RAM]), BufferInfo("b", 4, [RAM])
    assert usmp.allocated_sizes(usmp.plan([a, b])) == {RAM: 4}
