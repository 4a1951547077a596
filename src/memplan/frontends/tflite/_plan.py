"""A planned TFLite model, and what can be done with it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from memplan.formats import COptions
from memplan.frontends import Model, ModelOptions, PlannedModel, PlanView, Renamed, Report, with_header
from memplan.frontends.tflite._arena import ArenaSize, largest
from memplan.frontends.tflite._firmware import holds_model, write_models
from memplan.frontends.tflite._model import TfliteModel
from memplan.frontends.tflite._report import plan_report
from memplan.frontends.tflite._verification import Verification, verify
from memplan.frontends.tflite._views import named_as_in, renamed, whole_arena
from memplan.model import InputError, MemplanWarning
from memplan.solver import Budget


class TfliteSource(Model):
    """``original`` is a TFLite file as read. ``file`` is the model to plan, perhaps with int8 edges."""

    def __init__(self, path: Path, options: ModelOptions, file: TfliteModel, original: TfliteModel) -> None:
        super().__init__(path, options, file.graph)
        self.file = file
        self.original = original


@dataclass(frozen=True)
class TiledStage:
    """Consecutive operators that run a strip at a time.

    Attributes
    ----------
    operators
        Their names in the original model.
    axis
        What the strips are cut along: ``rows``, ``columns`` or ``channels``.
    strips
        How many strips there are.
    keeps_rows
        Whether rows that two strips need are kept for the second, and not computed again.
    """

    operators: list[str]
    axis: str
    strips: int
    keeps_rows: bool


@dataclass(frozen=True, kw_only=True)
class TilingSummary:
    """What tiling did to a model, and what it cost.

    Attributes
    ----------
    stages
        The parts of the model that run in strips. There are none if tiling gained nothing, or was not needed.
    untiled_arena
        The bytes of the arena with the same options but no tiling, or None if no such plan fits ``capacity``.
    extra_compute, max_extra_compute
        The multiply-adds that were added, and the limit on them, in percent. ``max_slowdown`` replaces that.
    operators, extra_operators
        How many operators the model now has, and how many of them are new.
    extra_flash
        The bytes by which the file grew.
    add_to_resolver
        The kinds of operator that the original did not have.
    peak
        What keeps the head from being smaller, in words.
    cut_short
        Whether the limit ended the search for tilings.
    looser_arena
        If the model does not fit: about the arena with no limit on the extra work, where that is smaller.
    """

    stages: list[TiledStage]
    untiled_arena: int | None
    extra_compute: float
    max_extra_compute: float | None
    operators: int
    extra_operators: int
    extra_flash: int
    add_to_resolver: list[str]
    peak: str
    cut_short: bool
    looser_arena: int | None


@dataclass(frozen=True, kw_only=True, repr=False)
class TflitePlan(PlannedModel):
    """What :func:`plan_model` returns for a TFLite model in one arena. It is a :class:`PlannedModel`.

    Attributes
    ----------
    arenas
        The whole arena on each build that the target stands for. It is empty if no plan was found.
    data
        The planned model, as the bytes of a ``.tflite`` file.
    offline_plan
        Whether ``data`` has an offline plan. It has none if that would gain nothing on the built-in planner.
    tiling
        What ``tile`` did, or None without it.
    """

    arenas: Mapping[str, ArenaSize] = field(default_factory=dict)
    data: bytes = b""
    offline_plan: bool = False
    tiling: TilingSummary | None = None
    _model: TfliteSource = field(compare=False)
    # The model that was planned, which may be a tiling of the source's.
    _file: TfliteModel = field(compare=False)
    # Gives about the arena that tiling would reach, if that is clearly smaller.
    _tiling_hint: Callable[[Budget], int | None] = field(default=lambda budget: None, compare=False)

    @property
    def target(self) -> str:
        """The target that the plan is for. It is ``any`` if none was named."""
        return self._file.target.name

    @property
    def arena(self) -> ArenaSize | None:
        """The arena that is enough on every build of the target, or None if no plan was found."""
        return largest(self.arenas.values()) if self.arenas else None

    @property
    def arena_before(self) -> ArenaSize:
        """The same for the original model, with the built-in planner."""
        return largest(self._original.built_in_arenas.values())

    @property
    def slowdown(self) -> float:
        """An estimate of the extra instructions on the target, in percent of the original's."""
        if self._file is self._original:
            return 0.0
        before = self._original.instructions
        return 100 * (self._file.instructions - before) / before if before else 0.0

    @property
    def fits(self) -> bool | None:
        """Whether the arena is within the keyword ``arena``. It is None without that, or without a plan."""
        limit = self._model.options.arena
        return None if limit is None or self.arena is None else self.arena.limited <= limit

    @property
    def _original(self) -> TfliteModel:
        return self._model.original

    def _verified(self) -> TflitePlan:
        return replace(self, verification=self.verify())

    @cached_property
    def _renamed(self) -> Renamed:
        return renamed(self._original, self._file)

    def _own_report(self, budget: Budget) -> Report:
        options = self._model.options
        only_head_is_limited = options.capacity is not None and options.arena is None
        if only_head_is_limited and self.arena and self.arena.size > (options.capacity or 0):
            warnings.warn(
                f"`capacity` limits only the head: the whole arena takes {self.arena.size:,} bytes, which is "
                f"over {options.capacity:,}; `arena` limits the whole",
                MemplanWarning,
                stacklevel=1,
            )
        return plan_report(self, self._tiling_hint(budget))

    def _own_view(self, view: PlanView) -> PlanView:
        view = named_as_in(self._original, self._file, view)
        arena = whole_arena(self.arena) if self.arena else None
        cut_short = view.cut_short or bool(self.tiling and self.tiling.cut_short)
        return replace(view, arena=arena, cut_short=cut_short)

    def _verify(self, invocations: int, time_limit: float) -> Verification:
        return verify(self._original, self._data, invocations, time_limit)

    def _write(self, path: Path, options: COptions) -> list[Path]:
        if not holds_model(path):
            return super()._write(path, options)
        if options:
            raise InputError(f"a {path.suffix} file takes no options, but got {', '.join(options)}")
        data = self._data
        assert self.arena
        write_models(path, [self._file.rewritten(data)], self.arena)
        return with_header(path)

    @property
    def _data(self) -> bytes:
        if not self.data:
            raise InputError(f"the result is {self.status}, so there is no plan")
        return self.data
