"""Comparing a planned model with its original in the real interpreter, which runs in a child process."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from memplan.frontends._child import SLOWER_IS_HUNG, RunError, checked_invocations, run_in_child
from memplan.frontends.tflite._graph import MAX_HEAD
from memplan.frontends.tflite._model import TfliteModel
from memplan.frontends.tflite._reader import Contents
from memplan.frontends.tflite._trial import InterpreterJob, Tap, differences
from memplan.graph._internal import all_operators, buffer_sizes
from memplan.model import InputError, InvalidPlanError, listed, require

_START_UP_SECONDS = 5


@dataclass(frozen=True)
class Verification:
    """What the interpreter showed on the host. Each pair is the original's bytes, then the planned model's.

    ``arena`` is the smallest whole arena with which it starts. ``tensors`` inner tensors were compared
    besides the outputs. Equal results say little unless they changed from one invocation to the next:
    ``varying_tensors`` did, and ``outputs_vary`` says whether the outputs did. ``skipped`` names tensors
    that differed only in invocations where the original's own depend on bytes that no kernel has written.
    """

    head: tuple[int, int]
    tail: tuple[int, int]
    arena: tuple[int, int]
    invocations: int
    tensors: int
    varying_tensors: int
    outputs_vary: bool
    skipped: tuple[str, ...]


def require_interpreter() -> None:
    require("tflite_micro", extra="verify")


def verify(original: TfliteModel, planned: bytes, invocations: int, time_limit: float) -> Verification:
    """Raises :class:`InvalidPlanError` unless both give the same bits in every output and shared tensor."""
    require_interpreter()
    from memplan.frontends.tflite._interpreter import observe, undefined

    invocations = checked_invocations(invocations, time_limit)
    trial, names = _trial(original, original.rewritten(planned), invocations)
    started = time.monotonic()
    try:
        before = run_in_child(observe, trial, time_limit)
    except RunError as error:
        raise InputError(
            f"it cannot be verified, as the original fails in the interpreter: {error}"
        ) from None
    patience = min(time_limit, SLOWER_IS_HUNG * (time.monotonic() - started) + _START_UP_SECONDS)
    try:
        after = run_in_child(observe, trial._replace(model=planned), patience)
    except RunError as error:
        raise InvalidPlanError(f"the planned model fails in the interpreter: {error}") from None
    different = list(differences([before.digests, after.digests]))
    if different:
        # A difference is the plan's fault, unless the original's result depends on unwritten bytes.
        try:
            excused = run_in_child(undefined, trial, time_limit)
        except RunError:
            excused = set()
        if wrong := [place for place in different if place not in excused]:
            raise InvalidPlanError(_difference(wrong, names, trial))
    varying = [len(set(column)) > 1 for column in zip(*before.digests, strict=True)]
    return Verification(
        head=(before.head, after.head),
        tail=(before.tail, after.tail),
        arena=(before.smallest_arena, after.smallest_arena),
        invocations=invocations,
        tensors=len(trial.taps),
        varying_tensors=sum(varying[: len(trial.taps)]),
        outputs_vary=any(varying[len(trial.taps) :]),
        skipped=tuple(dict.fromkeys(names[column] for _, column in different)),
    )


def _difference(wrong: list[tuple[int, int]], names: list[str], trial: InterpreterJob) -> str:
    """The first invocation that went wrong, and the tensors at fault, from the places of wrong digests."""
    row, first = wrong[0]
    inner = first < len(trial.taps)
    culprits = [names[column] for at, column in wrong if at == row and (column < len(trial.taps)) == inner]
    memory = " with separate decompression memory" if row >= trial.invocations else ""
    return (
        f"the planned model differs from the original at invocation {row % trial.invocations + 1}"
        f"{memory}, in the {'tensors' if inner else 'outputs'} {listed(culprits, 3)}"
    )


def _trial(model: TfliteModel, rewritten: TfliteModel, invocations: int) -> tuple[InterpreterJob, list[str]]:
    """The trial, and the name of each digest. It taps the tensors that an operator makes in both models."""
    graph = model.graph
    contents = model.contents
    planned = rewritten.contents
    values = iter(graph.values)
    rounded = buffer_sizes(graph)
    theirs = set(_made(planned))
    names = [[next(values) for _ in body.tensors] for body in contents.bodies]
    taps = {}
    for number, index, name in _made(contents):
        tensor = contents.bodies[number].tensors[index]
        value = names[number][index]
        if (number, index, name) in theirs and (value.kind == "intermediate" or tensor.is_variable):
            taps[value.name] = Tap(number, index, tensor.elements, rounded[value.name])
    sizes = [rounded[value.name] if value.kind == "intermediate" else 0 for value in graph.values]
    operators = list(all_operators(graph))
    decoded = [
        sum(rounded[name] for name in each.outputs) for each in operators if each.kind == "TFLM_DECODE"
    ]
    scratch = sum(sum(operator.scratch) for operator in operators)
    tensors = contents.tensors + planned.tensors
    room = min(2**20 + 4 * (scratch + sum(tensor.size + 512 for tensor in tensors)), MAX_HEAD)
    main = contents.bodies[0]
    trial = InterpreterJob(
        contents.data,
        len(main.inputs),
        len(main.outputs),
        list(taps.values()),
        sizes,
        room,
        max(decoded) + 16 if decoded else 0,
        invocations,
        {(side, index): scale for side, index, scale in rewritten.converted_edges(model)},
    )
    return trial, [*taps, *graph.outputs]


def _made(contents: Contents) -> Iterator[tuple[int, int, str]]:
    for number, body in enumerate(contents.bodies):
        yield from ((number, n, body.tensors[n].name) for node in body.nodes for n in node.outputs)
