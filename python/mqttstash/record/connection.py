"""What a Client and a Broker have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields
from typing import Self

from mqttstash import _native
from mqttstash._base import display, runtime, values
from mqttstash._base.calls import Operation, async_variant, blocking, run, run_async
from mqttstash._base.protocols import StoreLike
from mqttstash.errors import Closed, Error, InvalidInput
from mqttstash.record.rule import Rule, as_rules, core_rules


@dataclass(frozen=True)
class Stats:
    """Counts of messages since a Client or Broker was made. `stats["stashed"]` works too."""

    received: int
    published: int
    stashed: int
    """Durable in at least one stash."""
    pending: int
    """Waiting for the next commit."""
    unmatched: int
    """Accepted, but no rule stashes them."""
    denied: int
    """Denied by a rule, whether stashed or not."""
    duplicates: int
    """Already stored: QoS 2 resends, further copies, echoes, and unchanged retained messages."""
    dropped: int
    """Over a limit, or unreadable. The log and the store's `events` say which."""
    reconnects: int

    def __getitem__(self, name: str) -> int:
        return int(vars(self)[name])

    def _repr_html_(self) -> str:
        return display.html_facts("Stats", asdict(self))


class Connection:
    """A Client or Broker. It runs until it is closed, its store is closed, or the interpreter exits."""

    _core: _native.Client | _native.Broker
    store: StoreLike | None
    rules: tuple[Rule, ...]

    def _set_store_and_rules(
        self, store: StoreLike | None, rules: Rule | Iterable[Rule]
    ) -> _native.Store | None:
        if store is not None and not isinstance(getattr(store, "_core", None), _native.Store):
            raise InvalidInput(f"store must be a Store, not {values.short_repr(store)}")
        runtime.start_dispatcher()
        self.store, self.rules = store, as_rules(rules)
        return None if store is None else store._core

    @property
    def url(self) -> str:
        """The URL, without credentials."""
        return self._core.url

    @property
    def name(self) -> str:
        """The value of the `connection` column."""
        return self._core.name

    def stats(self) -> Stats:
        """Counts of what happened to the messages so far."""
        counts = self._core.stats()
        return Stats(**{field.name: counts[field.name] for field in fields(Stats)})

    def check(self) -> None:
        """Raises if this has stopped: after `close`, or a failed write to the store."""
        self._core.check()

    @blocking
    def flush(self) -> Operation[None]:
        """Returns when all received so far is durable and readable."""
        yield self._core.flush()

    flush_async = async_variant(flush)

    @blocking
    def set_rules(self, rules: Rule | Iterable[Rule]) -> Operation[None]:
        """Swaps the rule chain while running, without losing a message.

        A Client's first rule that stashes into a file makes its session persistent, as in the constructor.
        """
        listed = as_rules(rules)
        yield from self._before_rules_change(listed)
        yield self._core.set_rules(core_rules(listed))
        self.rules = listed

    set_rules_async = async_variant(set_rules)

    def _before_rules_change(self, rules: tuple[Rule, ...]) -> Operation[None]:
        yield from ()

    def _close(self, closing: Callable[[], _native.Call] | None = None) -> Operation[None]:
        try:
            yield (closing or self._core.close)()
        except Error:
            runtime.unregister(self)
            raise
        # After Ctrl-C it stays registered, so that it is still flushed at exit.
        runtime.unregister(self)

    def close(self) -> None:
        """Flushes and stops."""
        run(self._close())

    async def close_async(self) -> None:
        """Flushes and stops."""
        await run_async(self._close())

    def __enter__(self) -> Self:
        self._core.check()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()

    def _state(self) -> str:
        try:
            self._core.check()
        except Error as error:
            return "closed" if isinstance(error, Closed) else f"stopped: {error}"
        return self._running_state()

    def _running_state(self) -> str:
        raise NotImplementedError

    def _summary(self) -> str:
        return self._state()

    def __repr__(self) -> str:
        try:
            return f"<{type(self).__name__} {self.url}, {self._summary()}, {self.stats().stashed:,} stashed>"
        except (Closed, AttributeError):
            return f"<{type(self).__name__}, closed>"

    def _repr_html_(self) -> str:
        title = (
            f"{type(self).__name__} {self.url}: {self._summary()}, {display.plural(len(self.rules), 'rule')}"
        )
        return display.html_facts(title, asdict(self.stats()))
