"""A small flow of Readers, Actions and functions."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from mqttstash import _display, _engine, _values
from mqttstash._calls import Op, blocking, steps, twin
from mqttstash.action import Action, Failure, Inputs
from mqttstash.errors import Error, InvalidInput
from mqttstash.reader import Reader

Step: TypeAlias = Reader | Action | Callable[[Any], Any]


@dataclass(frozen=True)
class StepReport:
    """What one step came to."""

    branch: int
    """Counted from 0."""
    step: Step
    status: str
    """`ok`, `no_data`, `error`, `published`, `skipped`, `failed`, or `not_run`."""
    value: Any = None
    """What it passed on."""
    failure: Failure | None = None


@dataclass(frozen=True, repr=False)
class TaskReport:
    """Each step of one run, in order. An `on_failure` step that ran follows its branch."""

    steps: list[StepReport]
    error: Error | None = None
    """The Reader's error that ended the task."""

    @property
    def status(self) -> str:
        """`error` if a Reader ended the task, `failed` if an Action failed, else `ok`."""
        return "error" if self.error else "failed" if any(step.failure for step in self.steps) else "ok"

    @property
    def statuses(self) -> list[list[str]]:
        """The steps' statuses, by branch."""
        branches = sorted({step.branch for step in self.steps})
        return [[step.status for step in self.steps if step.branch == branch] for branch in branches]

    def _table(self) -> tuple[list[str], list[list[object]]]:
        rows: list[list[object]] = [
            [
                step.branch,
                getattr(step.step, "__name__", step.step),
                step.status,
                step.failure and step.failure.message,
            ]
            for step in self.steps[:100]
        ]
        return ["branch", "step", "status", "failure"], rows

    def __repr__(self) -> str:
        return f"Task {self.status}\n{_display.text_table(*self._table(), 60)}"

    def _repr_html_(self) -> str:
        return _display.html_table(f"Task {self.status}", *self._table())


class Task:
    """Branches of steps. Each branch starts with the run's value, and each step gets the last one's.

    A Reader takes text as its topic and passes on what it read. An Action takes its payload, or
    `Inputs`, and passes the value on. A function passes on what it returns.

    A closed gate or a `stop` failure ends that branch. A Reader's error ends the task.

    Args:
        max_actions: How many Actions may be added. Negative is unlimited.
    """

    def __init__(self, max_actions: int = -1) -> None:
        self.max_actions = _values.integer("max_actions", max_actions, -(2**31), 2**31)
        self._branches: list[tuple[tuple[Step, ...], Step | None]] = []
        self._actions = 0

    @classmethod
    def from_config(cls, path: _values.PathLike) -> Self:
        """A Task whose cap is `mqttbroker.maxActionPerTask` in a configuration file."""
        from mqttstash.config import load

        return cls(load(path).get("mqttbroker", {}).get("maxActionPerTask", -1))

    def branch(self, *steps: Step, on_failure: Step | None = None) -> Self:
        """Adds a branch. `on_failure` is a step that gets each Failure of it."""
        every = [*steps] if on_failure is None else [*steps, on_failure]
        if not steps or not all(isinstance(step, Reader | Action) or callable(step) for step in every):
            raise InvalidInput(f"a branch takes Readers, Actions and functions, not {_values.shown(every)}")
        actions = self._actions + sum(isinstance(step, Action) for step in every)
        if 0 <= self.max_actions < actions:
            raise InvalidInput(
                f"this branch would make {actions} Actions, and the task may have {self.max_actions}"
            )
        self._actions = actions
        self._branches.append((steps, on_failure))
        return self

    @blocking
    def run(self, value: Any = None) -> Op[TaskReport]:
        """Runs the branches in order, and reports each step. A function's exception is raised."""
        reports: list[StepReport] = []
        for index, (branch, on_failure) in enumerate(self._branches):
            start, passed, going = len(reports), value, not _error_in(reports)
            for step in branch:
                report = (
                    (yield from _take(index, step, passed)) if going else StepReport(index, step, "not_run")
                )
                stops = report.status == "failed" and isinstance(step, Action) and step.on_error == "stop"
                going &= not stops and report.status not in ("skipped", "error")
                passed = report.value
                reports.append(report)
            for failure in [report.failure for report in reports[start:] if report.failure]:
                if on_failure is None:
                    _engine.log.warning("%s (%s)", _display.safe(failure.message), failure.reason)
                else:
                    reports.append((yield from _take(index, on_failure, failure)))
        return TaskReport(reports, _error_in(reports))

    run_async = twin(run)


def _error_in(reports: list[StepReport]) -> Error | None:
    return next((report.value for report in reports if report.status == "error"), None)


def _take(branch: int, step: Step, value: Any) -> Op[StepReport]:
    if isinstance(step, Action):
        outcome = yield from step._attempt(value if isinstance(value, Inputs) else Inputs(value))
        return StepReport(branch, step, outcome.status, value, outcome.failure)
    if isinstance(step, Reader):
        try:
            found = yield from steps(step.run)(value if isinstance(value, str) else None)
        except Error as error:
            _engine.log.warning("a Task ended: %s", error)
            return StepReport(branch, step, "error", error)
        return StepReport(branch, step, found.status, found)
    result = step(value)
    return StepReport(branch, step, "ok", (yield result) if isinstance(result, Awaitable) else result)
