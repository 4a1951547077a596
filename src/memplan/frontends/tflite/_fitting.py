"""Fitting models into a device: ``fit_models``, a thin layer over ``plan_model``."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from memplan.formats import FilePath, naming
from memplan.frontends import ModelKeywords, plan_model
from memplan.frontends.tflite._arena import ALIGNMENT, ArenaSize, largest, shared_arenas
from memplan.frontends.tflite._firmware import SOURCE_SUFFIXES, check_header, holds_model, write_models
from memplan.frontends.tflite._model import TfliteModel
from memplan.frontends.tflite._plan import TflitePlan
from memplan.frontends.tflite._report import floor_arenas
from memplan.frontends.tflite._verification import require_interpreter
from memplan.frontends.tflite.targets import ANY, target_named
from memplan.model import InputError
from memplan.solver import Limits, Solving

DEFAULT_SLOWDOWN = 15.0
# Tiling a large model takes longer than most solves. The search ends sooner once it has converged.
FIT_TIME_LIMIT = 30.0

# With several models, the shares of what is left of the limit: for all of them untiled, and for each tiling.
_UNTILED_SHARE = 0.2
_TILED_SHARE = 0.4
_MOST_ROUNDS = 3
_UNTILED: ModelKeywords = {"tile": False, "max_slowdown": None}


@dataclass(frozen=True, repr=False)
class Fit:
    """What :func:`fit_models` found. Sizes are bytes on a 32-bit device.

    Attributes
    ----------
    plans
        Each model's plan, in the order given. That is also the order in which they must start.
    limit
        The arena that they had to fit in, if one was given.
    """

    plans: tuple[TflitePlan, ...]
    limit: int | None = None

    @property
    def arena(self) -> ArenaSize:
        """The one arena for all the models."""
        return largest(shared_arenas([plan.arenas for plan in self.plans]).values())

    @property
    def arena_before(self) -> ArenaSize:
        """The same for the models as they were, with the built-in planner."""
        return largest(shared_arenas([plan._original.built_in_arenas for plan in self.plans]).values())

    @property
    def floor(self) -> int:
        """No plan and no tiling can bring the arena below this. With ``split_arena``, it is of the head."""
        # Another order of the operators can save a few bytes of padding in the tail.
        return min(shared_floor([plan._model.file for plan in self.plans]), self.arena.limited)

    @property
    def slowdown(self) -> float:
        """The estimated extra instructions in percent, for the model that is slowed most."""
        return max(plan.slowdown for plan in self.plans)

    @property
    def fits(self) -> bool | None:
        """Whether the arena is within ``limit``; None if there is no limit."""
        return None if self.limit is None else self.arena.limited <= self.limit

    def write(self, path: FilePath) -> None:
        """Save the models as ``.cc`` or ``.cpp``, with a header beside it. One model may be a ``.tflite``."""
        check_fit_output(Path(path), [plan._model.path for plan in self.plans])
        with naming(path):
            write_models(Path(path), [plan._file.rewritten(plan.data) for plan in self.plans], self.arena)

    def __repr__(self) -> str:
        sizes = f"{self.arena_before.size:,} to {self.arena.size:,} bytes"
        return f"<Fit on {self.plans[0].target}: {sizes}, {self.slowdown:.0f}% slower>"


def shared_floor(files: Sequence[TfliteModel]) -> int:
    return largest(shared_arenas([floor_arenas(file) for file in files]).values()).limited


def check_fit_output(path: Path, models: Sequence[Path]) -> None:
    """Refuse, before any time is spent, a file that the fitted models could not be written to."""
    with naming(path):
        if path.resolve() in [model.resolve() for model in models]:
            raise InputError("this would replace an input; choose another output")
        if path.suffix.lower() in SOURCE_SUFFIXES:
            check_header(path, models)
        elif len(models) > 1:
            raise InputError("several models need one header, so the name must end in .cc or .cpp")
        elif not holds_model(path):
            raise InputError("the name must end in .cc, .cpp or .tflite")


def fit_models(
    *paths: FilePath,
    target: str,
    arena: int | None = None,
    max_slowdown: float | None = None,
    int8_io: bool = False,
    split_arena: bool = False,
    verify: bool = False,
    **limits: Unpack[Limits],
) -> Fit:
    """Make TFLite Micro models small, by offsets, order, sharing, overlap and tiling.

    Several models share one allocator, and start in the order given.

    Parameters
    ----------
    target
        The device's kernels, as in ``cmsis-nn-dsp``.
    arena
        The bytes to fit in. The result is then the fastest that fits, or else the smallest that was found,
        and :attr:`Fit.fits` says which. Without it, the result is the smallest within ``max_slowdown``.
    max_slowdown
        The most extra instructions, in percent. The default is 15 without ``arena``, and no limit with it.
    int8_io, split_arena, verify
        As in :class:`ModelKeywords`.
    **limits
        Those of :class:`memplan.Limits`, for the whole call. The time limit is 30 seconds by default.
    """
    if not paths:
        raise InputError("there is no model to fit")
    if verify:
        require_interpreter()
    if max_slowdown is None:
        max_slowdown = DEFAULT_SLOWDOWN if arena is None else math.inf
    keywords: ModelKeywords = {
        "target": target,
        "reorder": True,
        "in_place": True,
        "overlap": target_named(target) is not ANY,
        "tile": True,
        "max_slowdown": max_slowdown,
        "int8_io": int8_io,
        "split_arena": split_arena,
    }
    fitter = _Fitter(paths, keywords, {"time_limit": FIT_TIME_LIMIT, **limits}, arena)
    return Fit(tuple(plan._verified() if verify else plan for plan in fitter.best()), arena)


class _Fitter:
    """Calls ``plan_model`` on the models by their numbers, each time with a share of what is left.

    Models that share an allocator take the largest head and every tail. So a model is tiled only as far as
    the head that the others need: any more would just add to its tail.
    """

    def __init__(
        self, paths: Sequence[FilePath], keywords: ModelKeywords, limits: Limits, arena: int | None
    ) -> None:
        self._paths = paths
        self._keywords: ModelKeywords = {**keywords, **limits}
        self._budget = Solving.begin(**limits).budget
        self._arena = arena
        self._plans: list[list[TflitePlan]] = []

    def best(self) -> Sequence[TflitePlan]:
        count = len(self._paths)
        if count == 1:
            return [self._plan(0, 1, {"arena": self._arena})]
        self._plans = [[self._plan(number, _UNTILED_SHARE / count, _UNTILED)] for number in range(count)]
        if self._arena is not None:
            self._aim_at(self._arena)
        if not self._best_so_far().fits:
            self._shrink()
        return self._best_so_far().plans

    def _plan(self, number: int, share: float, more: ModelKeywords) -> TflitePlan:
        amount = share * self._budget.left
        limit: ModelKeywords = (
            {"work_limit": amount} if self._budget.deterministic else {"time_limit": amount}
        )
        planned = plan_model(self._paths[number], **self._keywords | more | limit)
        assert isinstance(planned, TflitePlan)  # No other format takes a target.
        self._budget.spend(amount)
        return planned

    def _aim_at(self, arena: int) -> None:
        """Fit each model into what the others' tails leave. Tiling adds to those, so this is repeated."""
        for _ in range(_MOST_ROUNDS):
            for number, plans in enumerate(self._plans):
                own = Fit((plans[-1],)).arena
                others = 0 if own.split else sum(_tail(each[-1]) for each in self._plans) - _tail(plans[-1])
                room = (arena - others) // ALIGNMENT * ALIGNMENT
                if own.limited <= room:
                    continue
                if room < Fit((plans[0],)).floor:
                    return
                plans.append(self._plan(number, _TILED_SHARE, {"arena": room}))
                if not plans[-1].fits:
                    return

    def _shrink(self) -> None:
        """From the largest model down, tile each as far as it goes, until one no longer sets the head."""
        head = 0
        for number in sorted(range(len(self._paths)), key=lambda each: -_head(self._plans[each][0])):
            if _head(self._plans[number][0]) > head:
                self._plans[number].append(self._plan(number, _TILED_SHARE, {}))
                head = max(head, _head(self._plans[number][-1]))
        # Some may have gone further than that.
        for number, plans in enumerate(self._plans):
            if _head(plans[-1]) < head < _head(plans[0]):
                planned = self._plan(number, _TILED_SHARE, {"capacity": head, "just_fit": True})
                plans += [planned] if planned.arena else []

    def _best_so_far(self) -> Fit:
        fits = [*self._combinations(lambda plan: plan.slowdown), *self._combinations(_tail)]
        if fitting := [each for each in fits if each.fits]:
            return min(fitting, key=lambda each: sum(plan.slowdown for plan in each.plans))
        return min(fits, key=lambda each: (each.arena.limited, each.slowdown))

    def _combinations(self, cost: Callable[[TflitePlan], float]) -> Iterator[Fit]:
        """For each head that any plan has, every model's cheapest plan under it."""
        for head in sorted({_head(plan) for plans in self._plans for plan in plans}):
            under = [[plan for plan in plans if _head(plan) <= head] for plans in self._plans]
            if all(under):
                yield Fit(tuple(min(plans, key=cost) for plans in under), self._arena)


def _head(plan: TflitePlan) -> int:
    return max(arena.head for arena in plan.arenas.values())


def _tail(plan: TflitePlan) -> int:
    return max(arena.tail for arena in plan.arenas.values())
