"""Each operation is written once, as a generator that yields what it waits for.

`blocking` turns the generator into an ordinary method, and `async_variant` into its `_async` method.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

from mqttstash._base import runtime
from mqttstash._base.archives import Downloads
from mqttstash._base.keywords import check_keywords
from mqttstash._base.own_publishes import flush_own_publishes
from mqttstash._native import Call
from mqttstash.errors import InvalidInput

T = TypeVar("T")
P = ParamSpec("P")

PROGRESS_INTERVAL = 0.2

# Keeps these frames out of pytest's tracebacks.
__tracebackhide__ = True


class CallWithProgress(NamedTuple):
    """A long call, and a function that shows its progress every `PROGRESS_INTERVAL` seconds."""

    call: Call
    show_progress: Callable[[], None]


Waitable: TypeAlias = Call | CallWithProgress | Awaitable[Any]
Operation: TypeAlias = Generator[Waitable, Any, T]

_tokens = itertools.count()


def wait(waitable: Waitable) -> Any:
    """Waits without the GIL. Ctrl-C cancels the call."""
    if isinstance(waitable, Awaitable):
        getattr(waitable, "close", lambda: None)()
        raise InvalidInput("an async function can only be used with run_async")
    downloads = Downloads()
    call, show_progress = waitable if isinstance(waitable, CallWithProgress) else (waitable, downloads.show)
    # Other threads wait for long, get no signals, and are not what the user looks at.
    is_main = threading.current_thread() is threading.main_thread()
    is_shown = call is not waitable or is_main
    try:
        if call.follows_own_publishes:
            run(flush_own_publishes())
        while not call.wait(PROGRESS_INTERVAL if is_shown else math.inf, is_main):
            show_progress()
    except BaseException:
        call.cancel()
        raise
    finally:
        downloads.finish()
    return call.result()


async def wait_async(waitable: Waitable) -> Any:
    """Waits without blocking the loop. Cancelling the task cancels the call."""
    import asyncio

    if isinstance(waitable, Awaitable):
        return await waitable
    call, show_progress = waitable if isinstance(waitable, CallWithProgress) else (waitable, None)
    loop, woken, token = asyncio.get_running_loop(), asyncio.Event(), next(_tokens)

    def wake() -> None:
        # The loop may have been closed with this call pending.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(woken.set)

    runtime.start_dispatcher()
    runtime.wakers[token] = wake
    try:
        if call.follows_own_publishes:
            await run_async(flush_own_publishes())
        # Lets other tasks run, even if the call is already complete.
        await asyncio.sleep(0)
        while not call.poll(token):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PROGRESS_INTERVAL if show_progress else None):
                    await woken.wait()
            woken.clear()
            if show_progress:
                show_progress()
    except BaseException:
        call.cancel()
        raise
    finally:
        runtime.wakers.pop(token, None)
    return call.result()


def run(operation: Operation[T]) -> T:
    try:
        waitable = next(operation)
        while True:
            try:
                value = wait(waitable)
            except BaseException as error:
                waitable = operation.throw(error)
            else:
                waitable = operation.send(value)
    except StopIteration as done:
        return cast("T", done.value)


async def run_async(operation: Operation[T]) -> T:
    try:
        waitable = next(operation)
        while True:
            try:
                value = await wait_async(waitable)
            except BaseException as error:
                waitable = operation.throw(error)
            else:
                waitable = operation.send(value)
    except StopIteration as done:
        return cast("T", done.value)


def blocking(operation: Callable[P, Operation[T]]) -> Callable[P, T]:
    # help() should show `T` as the return type, not `Operation[T]`.
    operation.__annotations__["return"] = operation.__annotations__["return"][len("Operation[") : -1]

    @functools.wraps(operation)
    def method(*args: P.args, **kwargs: P.kwargs) -> T:
        check_keywords(operation, method.__name__, kwargs)
        return run(operation(*args, **kwargs))

    return method


def operation_of(method: Callable[P, T]) -> Callable[P, Operation[T]]:
    """The generator behind a blocking method, for one operation to use another with `yield from`."""
    operation = cast("Any", method).__wrapped__
    bound = operation.__get__(method.__self__) if hasattr(method, "__self__") else operation
    return cast("Callable[P, Operation[T]]", bound)


def async_variant(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    operation = operation_of(method)

    @functools.wraps(operation)
    async def method_async(*args: P.args, **kwargs: P.kwargs) -> T:
        check_keywords(operation, method_async.__name__, kwargs)
        return await run_async(operation(*args, **kwargs))

    method_async.__name__ += "_async"
    method_async.__qualname__ += "_async"
    return method_async


def bind_arguments(constructor: Callable[..., object], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """A constructor's arguments by name, with their defaults, for the asyncio form of that constructor."""
    bound = inspect.signature(constructor).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments
