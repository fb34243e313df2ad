"""A small flow of Readers, Actions and functions."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from mqttstash._base import display, runtime, values
from mqttstash._base.calls import Operation, async_variant, blocking, operation_of
from mqttstash.errors import Error, Failure, InvalidInput
from mqttstash.publish.action import Action, Inputs
from mqttstash.read.reader import Reader

Step: TypeAlias = Reader | Action | Callable[[Any], Any]


@dataclass(frozen=True)
class StepReport:
    """The result of one step."""

    branch: int
    """Counted from 0."""
    step: Step
    status: str
    """`ok`, `no_data`, `error`, `published`, `skipped`, `failed`, or `not_run`."""
    value: Any = None
    """The value passed to the next step."""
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
        return f"Task {self.status}\n{display.text_table(*self._table(), 60)}"

    def _repr_html_(self) -> str:
        return display.html_table(f"Task {self.status}", *self._table())


class Task:
    """Branches of steps. Each branch starts with the run's value, and each step gets the previous result.

    A Reader takes text as its topic and passes on what it read. An Action takes its payload, or
    `Inputs`, and passes the value on. A function passes on what it returns.

    A closed gate or a `stop` failure ends that branch. A Reader's error ends the task.

    Args:
        max_actions: How many Actions may be added. Negative is unlimited.
    """

    def __init__(self, max_actions: int = -1) -> None:
        self.max_actions = values.integer("max_actions", max_actions, -(2**31), 2**31)
        self._branches: list[tuple[tuple[Step, ...], Step | None]] = []
        self._actions = 0

    @classmethod
    def from_config(cls, path: values.PathLike) -> Self:
        """A Task whose cap is `mqttbroker.maxActionPerTask` in a configuration file."""
        from mqttstash.config import load

        return cls(load(path).get("mqttbroker", {}).get("maxActionPerTask", -1))

    def branch(self, *steps: Step, on_failure: Step | None = None) -> Self:
        """Adds a branch. `on_failure` is a step that gets each Failure of it."""
        every = [*steps] if on_failure is None else [*steps, on_failure]
        if not steps or not all(isinstance(step, Reader | Action) or callable(step) for step in every):
            raise InvalidInput(
                f"a branch takes Readers, Actions and functions, not {values.short_repr(every)}"
            )
        actions = self._actions + sum(isinstance(step, Action) for step in every)
        if 0 <= self.max_actions < actions:
            raise InvalidInput(
                f"this branch would make {actions} Actions, and the task may have {self.max_actions}"
            )
        self._actions = actions
        self._branches.append((steps, on_failure))
        return self

    @blocking
    def run(self, value: Any = None) -> Operation[TaskReport]:
        """Runs the branches in order, and reports each step. A function's exception is raised."""
        reports: list[StepReport] = []
        for index, (branch, on_failure) in enumerate(self._branches):
            start, passed, continuing = len(reports), value, not _error_in(reports)
            for step in branch:
                report = (
                    (yield from _run_step(index, step, passed))
                    if continuing
                    else StepReport(index, step, "not_run")
                )
                stops = report.status == "failed" and isinstance(step, Action) and step.on_error == "stop"
                continuing &= not stops and report.status not in ("skipped", "error")
                passed = report.value
                reports.append(report)
            for failure in [report.failure for report in reports[start:] if report.failure]:
                if on_failure is None:
                    runtime.log.warning("%s (%s)", display.safe(failure.message), failure.reason)
                else:
                    reports.append((yield from _run_step(index, on_failure, failure)))
        return TaskReport(reports, _error_in(reports))

    run_async = async_variant(run)


def _error_in(reports: list[StepReport]) -> Error | None:
    return next((report.value for report in reports if report.status == "error"), None)


def _run_step(branch: int, step: Step, value: Any) -> Operation[StepReport]:
    if isinstance(step, Action):
        outcome = yield from step._attempt(value if isinstance(value, Inputs) else Inputs(value))
        return StepReport(branch, step, outcome.status, value, outcome.failure)
    if isinstance(step, Reader):
        try:
            found = yield from operation_of(step.run)(value if isinstance(value, str) else None)
        except Error as error:
            runtime.log.warning("a Task ended: %s", error)
            return StepReport(branch, step, "error", error)
        return StepReport(branch, step, found.status, found)
    result = step(value)
    return StepReport(branch, step, "ok", (yield result) if isinstance(result, Awaitable) else result)
