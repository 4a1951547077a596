"""What memplan reads out of a program's instructions. Each program is small enough to work by hand."""

import pytest
from frontends.executorch.builder import BYTE, Method, chain, program, running_total

from memplan import InputError, InvalidPlanError, Plan
from memplan.frontends.executorch import _planning
from memplan.frontends.executorch._reader import parse


def offsets(result, method=0):
    tensors = parse(result.data).methods[method].tensors
    return {value: tensor.allocation.offset for value, tensor in tensors.items()}


def test_a_chain_needs_only_its_two_largest_neighbours(planned):
    result = planned(program(chain()))
    assert (result.baseline, result.objective, result.status) == (240, 144, "optimal")
    assert parse(result.data).methods[0].arenas == (0, 144)


def test_state_is_live_after_its_last_use(planned):
    result = planned(program(running_total()))
    assert (result.objective, result.arenas[0].state) == (144, 48)
    placed = offsets(result)
    assert placed.pop(0) not in placed.values()


def test_state_that_is_only_written_or_not_used_at_all_is_kept(planned):
    method = Method(256)
    written = method.tensor(0, 16)
    method.tensor(16, 32)
    method.copy(written, method.op([], 64, 16))
    assert planned(program(method.returns(method.op([], 192, 64)))).objective == 16 + 32 + 64


def test_a_view_moves_with_its_base_and_keeps_it_alive(planned):
    method = Method(400)
    base = method.op([method.input(0, 16)], 320, 80)
    view = method.tensor(320, 80)
    other = method.op([], 16, 48)
    result = planned(program(method.returns(method.op([view, other], 64, 16))))
    assert result.objective == 80 + 48 + 16
    assert offsets(result)[view] == offsets(result)[base]


def test_a_view_made_at_run_time_keeps_its_base_alive(planned):
    method = Method(400)
    base = method.input(320, 80)
    view = method.tensor(320, 80)
    method.kernel("executorch_prim::et_view.default", base, base, view)
    assert planned(program(method.returns(method.op([view, method.op([], 16, 48)], 64, 16)))).objective == 144


def test_a_result_written_over_its_argument_stays_over_it(planned):
    method = Method(400)
    x = method.input(320, 80)
    y = method.op([x], 320, 80)
    result = planned(program(method.returns(method.op([y], 16, 16))))
    assert result.objective == 96
    assert offsets(result)[x] == offsets(result)[y]


def test_parts_that_a_concatenation_does_not_copy_keep_their_distance(planned):
    method = Method(400)
    parts = [method.op([], 304, 16), method.op([], 320, 80)]
    whole = method.op(parts, 304, 96, "aten::_cat_nop.out")
    result = planned(program(method.returns(whole)))
    assert (result.objective, offsets(result)) == (96, {parts[0]: 0, parts[1]: 16, whole: 0})


def test_an_overlap_that_nothing_explains_is_refused(planned):
    method = Method(96)
    kept = method.input(0, 48)
    method.returns(method.op([kept, method.op([kept], 0, 48)], 48, 48))
    with pytest.raises(InputError, match=r"own plan is not valid.*value_0.*value_1"):
        planned(program(method))


def test_a_delegates_argument_that_may_be_a_view_is_taken_for_one(planned):
    method = Method(400)
    base = method.op([method.input(0, 16)], 320, 80)
    doubtful = method.tensor(320, 80)
    out = method.tensor(16, 48)
    method.delegate(doubtful, out)
    placed = offsets(planned(program(method.returns(out))))
    assert placed[doubtful] == placed[base]


def test_a_delegates_outputs_are_not_state(planned):
    method = Method(400)
    x = method.op([method.input(0, 16)], 16, 16)
    outs = [method.tensor(32, 16), method.tensor(48, 16)]
    method.delegate(x, *outs)
    result = planned(program(method.returns(method.op([method.op(outs, 64, 16)], 320, 80))))
    assert (result.objective, result.arenas[0].state) == (96, 0)


def test_state_that_a_delegate_reads_first_is_not_an_output(planned):
    method = Method(400)
    state = method.tensor(0, 16)
    out = method.tensor(16, 16)
    method.delegate(state, out)
    assert planned(program(method.returns(method.op([out], 320, 80)))).arenas[0].state == 16


def test_a_delegates_scratch_is_live_during_its_call_alone(planned):
    method = Method(400)
    x = method.input(0, 16)
    out = method.tensor(16, 16)
    method.delegate(x, out, scratch=[(32, 80)])
    assert planned(program(method.returns(method.op([out], 320, 80)))).objective == 112


def test_scratch_that_a_kernel_takes_as_an_argument_is_not_state(planned):
    method = Method(400)
    x = method.op([], 0, 16)
    y = method.op([x, method.tensor(32, 80, scalar=BYTE)], 16, 16)
    result = planned(program(method.returns(method.op([y], 320, 80))))
    assert (result.objective, result.arenas[0].state) == (112, 0)


def test_a_view_that_does_not_match_its_base_is_refused(planned):
    method = Method(400)
    method.op([method.input(320, 16)], 16, 80)
    method.returns(method.op([method.tensor(48, 16)], 384, 16))
    with pytest.raises(InputError, match=r"own plan is not valid.*value_1.*value_2"):
        planned(program(method))


def test_a_view_of_a_tensor_that_was_overwritten_is_refused(planned):
    method = Method(400)
    method.op([], 16, 80)
    other = method.op([], 32, 16)
    method.returns(method.op([method.tensor(16, 80), other], 384, 16))
    with pytest.raises(InputError, match=r"own plan is not valid.*value_0.*value_1"):
        planned(program(method))


def test_a_move_onto_a_result_is_refused(planned):
    method = Method(256)
    x = method.input(0, 16)
    y = method.op([x], 64, 16)
    method.move(x, y)
    with pytest.raises(InputError, match="value 1 holds a result and also points to another tensor"):
        planned(program(method.returns(y)))


def branches(second_at):
    method = Method(640)
    x = method.input(560, 16)
    flag = method.flag()
    merged = method.tensor(400, 80)
    method.jump(flag, 4)
    method.move(method.op([x], 0, 80), merged)
    method.jump(None, 6)
    method.move(method.op([x], second_at, 80), merged)
    return method, merged


@pytest.mark.parametrize("second_at", [0, 80])
def test_the_two_sides_of_a_branch_share_bytes_and_their_result_outlives_them(planned, second_at):
    method, merged = branches(second_at)
    later = method.op([], 160, 48)
    result = planned(program(method.returns(method.op([merged, later], 624, 16))))
    assert (result.objective, result.original.notes) == (80 + 48 + 16, ())


def test_a_branchs_result_that_the_file_overwrites_is_reported_and_left_so(planned):
    method, merged = branches(80)
    later = method.op([], 16, 48)
    result = planned(program(method.returns(method.op([merged, later], 624, 16))))
    assert f"lets the values 3 and {later} overlap" in result.original.notes[0]
    assert offsets(result)[later] == offsets(result)[3] + 16


def test_what_a_loop_reads_or_fills_lives_through_all_its_turns(planned):
    method = Method(640)
    x = method.input(560, 16)
    done = method.flag()
    rows = method.tensor(400, 32)
    first = method.op([method.op([x], 0, 80)], 80, 16)
    method.kernel("executorch_prim::et_copy_index.tensor", rows, method.op([first], 96, 96), done)
    method.jump(done, 0)
    method.returns(rows).arenas = (576,)
    assert planned(program(method)).objective == 16 + 32 + 16 + 96


def test_a_jump_that_is_neither_a_branch_nor_a_loop_is_refused(planned):
    method = chain()
    method.jump(method.flag(), 4)
    with pytest.raises(InputError, match="method 'forward': instruction 3 is a jump"):
        planned(program(method))


def test_each_memory_is_planned_apart(planned):
    method = Method(112, 400)
    x = method.op([method.input(96, 16)], 320, 80, memory=2)
    result = planned(program(method.returns(method.op([x], 16, 48))))
    assert [(arena.mem_id, arena.before, arena.after) for arena in result.arenas] == [
        (1, 112, 48),
        (2, 400, 80),
    ]


def test_padding_stays_at_the_top(planned):
    method = chain()
    method.arenas = (240 + 96,)
    result = planned(program(method))
    tensors = parse(result.data).methods[0].tensors.values()
    assert (result.objective, max(each.allocation.offset + each.size for each in tensors)) == (144 + 96, 144)


@pytest.mark.parametrize("alignment", [1, 4, 16, 64, 256])
def test_the_files_alignment_is_kept(planned, alignment):
    method = Method()
    top = 0
    values = []
    for size in [17, 35, 7, 51]:
        values = [method.op(values, top, size, scalar=BYTE)]
        top += size + -size % alignment
    method.arenas = (top,)
    result = planned(program(method.returns(*values)))
    assert result.report["alignment"] == alignment
    assert result.objective < top
    assert not any(offset % alignment for offset in offsets(result).values())


def test_state_that_methods_may_share_keeps_its_place(planned):
    result = planned(program(running_total(96, "one"), running_total(96, "other")))
    assert offsets(result, 0)[0] == offsets(result, 1)[0] == 96
    assert result.objective == 2 * 144
    assert "keeps its offsets" in result.original.notes[0]


def test_state_moves_if_the_file_already_lets_another_method_overwrite_it(planned):
    result = planned(program(running_total(192), chain("other")))
    assert [arena.after for arena in result.arenas] == [144, 144]


def test_state_stays_out_of_reach_of_a_method_that_spared_it(planned):
    small = Method(112, name="small")
    result = planned(program(running_total(192), small.returns(small.op([small.input(0, 48)], 48, 64))))
    assert offsets(result)[0] == 112
    assert [arena.after for arena in result.arenas] == [160, 112]


def test_a_method_keeps_clear_of_state_that_only_another_uses(planned):
    other = Method(240, name="other")
    other.returns(other.op([other.input(48, 16)], 192, 48))
    result = planned(program(running_total(0), other))
    assert offsets(result)[0] == 0
    assert min(offsets(result, 1).values()) >= 48


def test_the_replay_catches_a_planted_loss_of_state(planned, monkeypatch):
    # The last result takes the state's bytes, which does no harm until the second call.
    lossy = [0, 48, 96, 48, 0]
    monkeypatch.setattr(_planning, "settled", lambda _, problem, __: Plan.from_offsets(problem, lossy))
    with pytest.raises(InvalidPlanError, match=r"in call 2 .*aten::add.out .* value 0"):
        planned(program(running_total()))
