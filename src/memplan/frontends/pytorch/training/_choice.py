"""Choosing the two passes: the planner's orders and PyTorch's partitions, each judged by a rehearsal."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from torch._functorch import config
from torch._functorch._aot_autograd.graph_compile import collect_fw_donated_buffer_idxs
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node

from memplan.frontends.pytorch._tensors import schema_of, tensors
from memplan.frontends.pytorch.training._eager import Eager, Role
from memplan.frontends.pytorch.training._joint import (
    Passes,
    calls,
    copied,
    is_item,
    is_random,
    is_tangent,
    mutated_inputs,
    outputs,
    placeholders,
    prepared,
)
from memplan.frontends.pytorch.training._kernels import matrix_flops
from memplan.frontends.pytorch.training._plan import Repeat, TrainingPlan
from memplan.frontends.pytorch.training._rehearsal import Program, Rehearsal
from memplan.frontends.pytorch.training._step import STEP_COST, Step
from memplan.graph import RecomputationResult, solve_graph
from memplan.model import MAX_INT64, NoPlanError, Status
from memplan.solver import Limits

# The values of `activation_memory_budget` that are tried, below the default of 1.
_BUDGETS = [step / 20 for step in range(20)]
_MOST_ROUNDS = 6
# The rounds end once the planner's limit is known to within this share.
_CLOSE_ENOUGH = 0.01
_WORK_PER_KERNEL = 0.01
_LEAST_WORK = 2.0


@dataclass(frozen=True)
class Candidate:
    """Two passes, from the planner's ``result`` or from PyTorch's partitioner with this ``budget``."""

    passes: Passes
    repeats: Mapping[str, int]
    result: RecomputationResult | None = None
    budget: float | None = None

    @cached_property
    def flops(self) -> int:
        return sum(matrix_flops(node) for module in self.passes for node in calls(module))


class Choice:
    """Finds the passes with the least matrix arithmetic, and then the least cost, that keep to the limit."""

    def __init__(
        self, joint: GraphModule, options: Mapping[str, Any], compiler: Eager, max_peak: int, limits: Limits
    ) -> None:
        self._joint = joint
        self._options = options
        self._compiler = compiler
        self._max_peak = max_peak
        self.step = Step(prepared(joint), options["num_fwd_outputs"], compiler)
        self._limits = limits.copy()
        if limits.keys().isdisjoint(("time_limit", "work_limit")):
            self._limits["work_limit"] = max(_LEAST_WORK, _WORK_PER_KERNEL * len(self.step.kernels))
        self._plain_flops = sum(map(matrix_flops, calls(self.step.joint)))
        self._best: Candidate | None = None
        self._least_peak = 0
        self._plain_peak = 0
        self._refusal: RecomputationResult | None = None

    def choose(self) -> Passes:
        default = self._partition(1.0)
        self._plain_peak = self._least_peak = self._peak(default.passes)
        if self._plain_peak <= self._max_peak and self._is_right(default):
            self._best = default
        # Where nothing is fused, the default's repeats of elementwise nodes are a cost like any other.
        if self._best is None or (self._compiler.is_exact and default.repeats):
            self._plan()
        for candidate in self._cheaper_partitions(default):
            self._offer(candidate)
        if self._best is None:
            raise NoPlanError(self._why_not())
        return self._best.passes

    def _rank(self, candidate: Candidate) -> tuple[int, int]:
        return candidate.flops, sum(
            self.step.costs[name] * count for name, count in candidate.repeats.items()
        )

    def _offer(self, candidate: Candidate) -> int:
        """Keep a candidate if it fits and is the best so far, and give its peak."""
        peak = self._peak(candidate.passes)
        self._least_peak = min(self._least_peak, peak)
        if peak <= self._max_peak and (self._best is None or self._rank(candidate) < self._rank(self._best)):
            self._best = candidate
        return peak

    def _rehearse(self, passes: Passes, program: Callable[[Sequence[Any], bool], Program]) -> int:
        """The peak of a step. ``program`` gives a pass for its inputs, and is told if it is the backward."""
        step = self.step
        rehearsal = Rehearsal(self._compiler.kernels)
        given = rehearsal.given(placeholders(passes.forward))
        saved = rehearsal.run(program(given, False), list(given))
        held = [saved.pop(0) for _ in range(step.forward_outputs)]
        held += rehearsal.made(list(filter(is_tangent, placeholders(passes.backward))))
        saved += held[step.forward_outputs :]
        rehearsal.live += step.held_bytes
        rehearsal.touch(step.loss_bytes)
        held += rehearsal.run(program(saved, True), saved)
        rehearsal.touch(step.storing_bytes)
        return rehearsal.peak

    def _peak(self, passes: Passes) -> int:
        def draft(inputs: Sequence[Any], is_backward: bool) -> Program:
            module = passes.backward if is_backward else passes.forward
            # The layouts are those that the forward pass really gives, which Inductor may have changed.
            examples = [
                _laid_out(node, each) for node, each in zip(placeholders(module), inputs, strict=True)
            ]
            if is_backward:
                return self._compiler.draft(
                    module, examples, Role(True, len(outputs(module)), self._donated(passes))
                )
            return self._compiler.draft(module, examples, Role(False, self.step.forward_outputs))

        return self._rehearse(passes, draft)

    def _donated(self, passes: Passes) -> list[int]:
        if not config.donated_buffer:
            return []
        returned = _values(outputs(passes.forward))
        count = self.step.forward_outputs
        given = _values(placeholders(passes.forward))
        gradients = _values(outputs(passes.backward))
        return list(collect_fw_donated_buffer_idxs(given, returned[:count], gradients, returned[count:]))

    # The planner's orders

    def _solve(self, target: int) -> tuple[RecomputationResult, Candidate | None]:
        result = solve_graph(self.step.graph, max_peak=target, **self._limits)
        if result.interrupted:
            raise KeyboardInterrupt
        if result.schedule is None:
            self._refusal = self._refusal or result
            return result, None
        return result, Candidate(self.step.passes(result.schedule.order), result.recomputed, result)

    def _plan(self) -> None:
        if self._compiler.is_exact:
            _, candidate = self._solve(self._max_peak)
            if candidate is None or self._offer(candidate) <= self._max_peak:
                return
        self._plan_in_rounds()

    def _plan_in_rounds(self) -> None:
        """Plan, rehearse, and move the planner's limit by as much as the rehearsal missed the real one."""
        target = self._max_peak
        low = -1  # The limit should be above this, where it was too low to plan for or left room unused,
        high = MAX_INT64  # and below this, where the plan took too much.
        for _ in range(_MOST_ROUNDS):
            result, candidate = self._solve(target)
            if candidate is None:
                low = target
                target = result.peak
            elif self._best and candidate.flops >= self._best.flops:
                return
            else:
                spare = self._max_peak - self._offer(candidate)
                if spare < 0:
                    high = result.peak
                elif candidate.flops > self._plain_flops:
                    low = target
                else:
                    return
                target = max(0, result.peak + spare)
                if not low < target < high:
                    target = (low + high) // 2 if high < MAX_INT64 else low + spare
            if target >= high or high - low <= _CLOSE_ENOUGH * self._max_peak:
                return

    # PyTorch's partitions

    def _partition(self, budget: float) -> Candidate:
        with config.patch(activation_memory_budget=budget):
            passes = Passes(*min_cut_rematerialization_partition(copied(self._joint), None, **self._options))
        runs = Counter(node.name for module in passes for node in calls(module))
        return Candidate(passes, {name: 1 for name in self.step.kernels if runs[name] > 1}, budget=budget)

    def _cheaper_partitions(self, default: Candidate) -> Iterator[Candidate]:
        """Those that may fit, and have less matrix arithmetic than the best so far.

        Each takes seconds to make. A higher budget repeats less and saves more, so they lie in one range.
        """
        if self._best and self._best.flops <= self._plain_flops:
            return
        partition = cache(self._partition)

        def is_cheaper(budget: float) -> bool:
            return self._best is None or partition(budget).flops < self._best.flops

        seen = {_saved_names(default.passes)}
        for budget in _BUDGETS[bisect_left(_BUDGETS, True, key=is_cheaper) :]:
            candidate = partition(budget)
            if _saved_bytes(candidate.passes) > self._max_peak:
                return
            if (
                _saved_names(candidate.passes) not in seen
                and is_cheaper(budget)
                and self._is_right(candidate)
            ):
                yield candidate
            seen.add(_saved_names(candidate.passes))

    def _is_right(self, candidate: Candidate) -> bool:
        """Whether the backward pass neither draws random numbers again nor reads an updated input."""
        forward, backward = candidate.passes
        drawn = {node.name for node in calls(forward) if is_random(node)}
        if any(node.name in drawn or not (is_item(node) or schema_of(node)) for node in calls(backward)):
            return False
        updated = {node.name for node in mutated_inputs(forward)}
        readers = [user for node in placeholders(backward) if node.name in updated for user in node.users]
        # In training, batch norm's output does not depend on the running statistics.
        return all(
            user.target is torch.ops.aten._native_batch_norm_legit_functional.default for user in readers
        )

    # Reports

    def _why_not(self) -> str:
        least = self._least_peak
        message = f"no plan keeps the step within `max_peak`, {self._max_peak:,} bytes."
        if refusal := self._refusal:
            if self._compiler.is_exact:
                least = min(least, refusal.peak)
                proven = refusal.status is Status.INFEASIBLE
                message += (
                    " It is proven that none can."
                    if proven
                    else " One may exist, which a higher `work_limit` may find."
                )
            kernel = self.step.kernels.get(refusal.blame or "")
            where = (
                f"{kernel.name} ({kernel.target}) in {_module_of(kernel) or 'the model'}"
                if kernel
                else refusal.blame
            )
            message += f" Memory runs out at {where}."
        message += f" The least peak that was reached is {least:,} bytes."
        if self.step.loss_bytes:
            message += (
                f" Room of {self.step.loss_bytes:,} bytes is kept for a loss outside the compiled function."
                " Compute the loss inside it to have that planned too."
            )
        return message

    def confirm(self, programs: Mapping[bool, Program]) -> TrainingPlan:
        """Rehearse the final code of the chosen passes. ``programs`` has the backward pass under True."""
        chosen = self._best
        assert chosen
        peak = self._rehearse(chosen.passes, lambda _, is_backward: programs[is_backward])
        if peak > self._max_peak:
            raise NoPlanError(
                f"the compiled step takes {peak:,} bytes, which is more than its draft did and than "
                f"`max_peak`, {self._max_peak:,}. A slightly lower limit may give a plan that holds"
            )
        kernels = self.step.kernels
        return TrainingPlan(
            peak=peak,
            max_peak=self._max_peak,
            plain_peak=self._plain_peak,
            extra_cost=self._rank(chosen)[1] / STEP_COST,
            lower_bound=chosen.result.lower_bound / STEP_COST if chosen.result else 0.0,
            extra_flops=chosen.flops - self._plain_flops,
            plain_flops=self._plain_flops,
            recomputed=tuple(
                Repeat(name, str(kernels[name].target.overloadpacket), _module_of(kernels[name]), count)
                for name, count in chosen.repeats.items()
            ),
            activation_memory_budget=chosen.budget,
            result=chosen.result,
        )


def _values(nodes: Sequence[Any]) -> list[Any]:
    return [node.meta.get("val") if isinstance(node, Node) else None for node in nodes]


def _laid_out(node: Node, real: Any) -> Any:
    value = node.meta["val"]
    if not isinstance(value, torch.Tensor) or value.stride() == real.stride():
        return value
    with value.fake_mode:
        return value.new_empty_strided(real.shape, real.stride())


def _saved_names(passes: Passes) -> frozenset[str]:
    return frozenset(node.name for node in placeholders(passes.backward))


def _saved_bytes(passes: Passes) -> int:
    """The bytes of the storages that the forward pass makes and returns."""
    given = {tensor.untyped_storage() for node in placeholders(passes.forward) for tensor in tensors(node)}
    returned = [each for each in _values(outputs(passes.forward)) if isinstance(each, torch.Tensor)]
    return sum(storage.nbytes() for storage in {each.untyped_storage() for each in returned} - given)


def _module_of(node: Node) -> str:
    """The path of the innermost module that the node comes from, such as ``layers.0.attention``."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    path = list(stack.values())[-1][0] if stack else ""
    return str(path).partition("]")[2].lstrip(".")
