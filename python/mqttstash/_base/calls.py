"""Each operation is written once, as a generator that yields what it waits for.

`blocking` makes the plain method of it, and `twin` the one for asyncio.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

from mqttstash import _engine
from mqttstash._native import Call
from mqttstash.errors import InvalidInput

T = TypeVar("T")
P = ParamSpec("P")

TICK = 0.2

# Keeps these frames out of pytest's tracebacks.
__tracebackhide__ = True


class Ticking(NamedTuple):
    """A long call, and what to do now and then while it runs."""

    call: Call
    tick: Callable[[], None]


Wait: TypeAlias = Call | Ticking | Awaitable[Any]
Op: TypeAlias = Generator[Wait, Any, T]

_tokens = itertools.count()


def wait(waited: Wait) -> Any:
    """Waits without the GIL. Ctrl-C cancels the call."""
    if isinstance(waited, Awaitable):
        getattr(waited, "close", lambda: None)()
        raise InvalidInput("an async function can only be used with run_async")
    call, tick = waited if isinstance(waited, Ticking) else (waited, None)
    try:
        while not call.wait(TICK if tick else math.inf, True):
            if tick:
                tick()
    except BaseException:
        call.cancel()
        raise
    return call.result()


async def wait_async(waited: Wait) -> Any:
    """Waits without blocking the loop. Cancelling the task cancels the call."""
    import asyncio

    if isinstance(waited, Awaitable):
        return await waited
    call, tick = waited if isinstance(waited, Ticking) else (waited, None)
    loop, woken, token = asyncio.get_running_loop(), asyncio.Event(), next(_tokens)

    def wake() -> None:
        # The loop may have been closed with this call pending.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(woken.set)

    _engine.start_courier()
    _engine.wakers[token] = wake
    try:
        # Lets other tasks in, even where a call never has to wait.
        await asyncio.sleep(0)
        while not call.poll(token):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TICK if tick else None):
                    await woken.wait()
            woken.clear()
            if tick:
                tick()
    except BaseException:
        call.cancel()
        raise
    finally:
        _engine.wakers.pop(token, None)
    return call.result()


def run(op: Op[T]) -> T:
    try:
        waited = next(op)
        while True:
            try:
                value = wait(waited)
            except BaseException as error:
                waited = op.throw(error)
            else:
                waited = op.send(value)
    except StopIteration as done:
        return cast("T", done.value)


async def run_async(op: Op[T]) -> T:
    try:
        waited = next(op)
        while True:
            try:
                value = await wait_async(waited)
            except BaseException as error:
                waited = op.throw(error)
            else:
                waited = op.send(value)
    except StopIteration as done:
        return cast("T", done.value)


def blocking(operation: Callable[P, Op[T]]) -> Callable[P, T]:
    # So that help() shows what the caller gets.
    operation.__annotations__["return"] = operation.__annotations__["return"][len("Op[") : -1]

    @functools.wraps(operation)
    def method(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(*args, **kwargs))

    return method


def steps(method: Callable[P, T]) -> Callable[P, Op[T]]:
    """The generator behind a blocking method, for one operation to use another with `yield from`."""
    operation = cast("Any", method).__wrapped__
    bound = operation.__get__(method.__self__) if hasattr(method, "__self__") else operation
    return cast("Callable[P, Op[T]]", bound)


def twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    operation = steps(method)

    @functools.wraps(operation)
    async def method_async(*args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(operation(*args, **kwargs))

    method_async.__name__ += "_async"
    method_async.__qualname__ += "_async"
    return method_async


def arguments(constructor: Callable[..., object], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """What a constructor's `locals()` would hold, for its asyncio twin."""
    given = inspect.signature(constructor).bind(*args, **kwargs)
    given.apply_defaults()
    return given.arguments
