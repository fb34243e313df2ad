"""What a Client and a Broker have in common."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from mqttstash import _display, _engine, _native, _values
from mqttstash._calls import Op, blocking, run, run_async, twin
from mqttstash.errors import Closed, Error, InvalidInput
from mqttstash.rule import Rule, as_rules, rules_json

if TYPE_CHECKING:
    from mqttstash.store import Store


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
    """Deliveries whose message has its row: QoS 2 resends, further copies, echoes, unchanged snapshots."""
    dropped: int
    """Over a limit, or unreadable. The log and the store's `events` say which."""
    reconnects: int

    def __getitem__(self, name: str) -> int:
        return int(vars(self)[name])

    def _repr_html_(self) -> str:
        return _display.html_facts("Stats", asdict(self))


class Connection:
    """A way into a store. It runs until it is closed, its store is closed, or the interpreter exits."""

    _core: _native.Client | _native.Broker
    store: Store | None
    rules: tuple[Rule, ...]
    _unsettled = False
    """QoS 0 messages of ours may still be on their way into a store of this process."""

    def _take_store(self, store: Store | None, rules: Rule | Iterable[Rule]) -> _native.Store | None:
        if store is not None and not isinstance(getattr(store, "_core", None), _native.Store):
            raise InvalidInput(f"store must be a Store, not {_values.shown(store)}")
        _engine.start_courier()
        self.store, self.rules = store, as_rules(rules)
        return None if store is None else store._core

    def _described(self) -> dict[str, Any]:
        return dict(json.loads(self._core.describe()))

    @property
    def url(self) -> str:
        """Without credentials."""
        return str(self._described()["url"])

    @property
    def name(self) -> str:
        """What the `connection` column says."""
        return str(self._described()["name"])

    def stats(self) -> Stats:
        """Accounts for every message."""
        return Stats(**json.loads(self._core.stats()))

    def check(self) -> None:
        """Raises if this has stopped: after `close`, or a failed write to the store."""
        self._core.check()

    @blocking
    def flush(self) -> Op[None]:
        """Returns when all received so far is durable and readable."""
        yield self._core.flush()

    flush_async = twin(flush)

    @blocking
    def set_rules(self, rules: Rule | Iterable[Rule]) -> Op[None]:
        """Swaps the rule chain while running, without losing a message.

        A Client's first rule that stashes into a file makes its session persistent, as in the constructor.
        """
        listed = as_rules(rules)
        yield from self._before_rules_change(listed)
        yield from settle()
        yield self._core.set_rules(rules_json(listed))
        self.rules = listed

    set_rules_async = twin(set_rules)

    def _before_rules_change(self, rules: tuple[Rule, ...]) -> Op[None]:
        yield from ()

    def _close(self, closing: Callable[[], _native.Call] | None = None) -> Op[None]:
        yield from settle()
        try:
            yield (closing or self._core.close)()
        except Error:
            _engine.forget(self)
            raise
        # Not after Ctrl-C, so that the exit still flushes.
        _engine.forget(self)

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
        return {True: "connected", False: "reconnecting", None: "listening"}[
            self._described().get("connected")
        ]

    def _summary(self) -> str:
        return self._state()

    def __repr__(self) -> str:
        try:
            return f"<{type(self).__name__} {self.url}, {self._summary()}, {self.stats().stashed:,} stashed>"
        except (Closed, AttributeError):
            return f"<{type(self).__name__}, closed>"

    def _repr_html_(self) -> str:
        title = (
            f"{type(self).__name__} {self.url}: {self._summary()}, {_display.plural(len(self.rules), 'rule')}"
        )
        return _display.html_facts(title, asdict(self.stats()))


def settle() -> Op[None]:
    """Lets a read see what this process has published at QoS 0."""
    for client in list(_engine.running):
        if isinstance(client, Connection) and client._unsettled:
            client._unsettled = False
            with contextlib.suppress(Error):
                yield client._core.flush()
