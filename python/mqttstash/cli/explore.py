"""`mqttstash explore`: serves the explorer for a broker, a store or an archive, until told to stop."""

from __future__ import annotations

import asyncio
import contextlib
import signal
from argparse import Namespace
from collections.abc import Callable, Coroutine
from dataclasses import replace

from mqttstash._base import values
from mqttstash._base.display import safe
from mqttstash.cli.commands import client_options, decoding, is_archive, passed_options, stash_name
from mqttstash.cli.output import print_status
from mqttstash.cli.signals import STOP_SIGNALS
from mqttstash.errors import InvalidInput, MissingFile
from mqttstash.explorer import bundle
from mqttstash.explorer.subject import Subject
from mqttstash.http import access
from mqttstash.record.client import Client
from mqttstash.record.rule import Rule
from mqttstash.service import status
from mqttstash.store.archive import Archive
from mqttstash.store.stash import Stash
from mqttstash.store.store import Store

_IN_MEMORY = {"max_messages": 1_000_000, "max_bytes": "200MB"}
_ONLY_FOR_BROKERS = (
    "store",
    "topic",
    "decode",
    "fields",
    "max_messages",
    "max_bytes",
    "username",
    "client_id",
    "ca",
    "cert",
)
_CHECK_SECONDS = 5

Work = Callable[[], Coroutine[None, None, None]]


def check_installation() -> None:
    try:
        bundle.require("aiohttp")
    except ImportError as error:
        raise MissingFile(str(error)) from None
    bundle.bundled("page.js")


def serve(subject: Subject, arguments: Namespace, meanwhile: Work | None = None) -> None:
    from mqttstash.http.server import serving

    token, tls = access.checked_token(arguments.http_token_env), arguments.http_tls
    listening = access.Listening(arguments.host, arguments.port, token, tls and (tls[0], tls[1]))
    listening.check()
    path = subject.origin.path if isinstance(subject.origin, Store) else None
    health = (lambda: status.ask(path)) if path else lambda: {"healthy": True, "problems": []}

    async def until_stopped() -> None:
        async with serving(subject, listening, health, arguments.allow_publish) as (address, used):
            address += f"/?token={used if token is None else '$' + arguments.http_token_env}"
            if not access.is_loopback(arguments.host) and not tls:
                print_status("Other machines can reach this page, and its traffic is not encrypted.")
            print(f"Exploring {safe(subject.title)} until Ctrl-C. Open\n{address}", flush=True)
            await asyncio.gather(asyncio.Event().wait(), *([meanwhile()] if meanwhile else []))

    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    # A shell starts background jobs with Ctrl-C ignored, which would disarm the line above.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(until_stopped())


async def _bound_last_values(stash: Stash) -> None:
    """Stops sparing each topic's last message if ever new topics would fill the memory that way."""
    limits = await asyncio.to_thread(lambda: stash.limits)
    query = (
        "SELECT count(*) > 2 * ? OR sum(octet_length(payload) + length(topic)) > 2 * ? AS is_over "
        "FROM messages"
    )
    while not (await stash.store.sql_async(query, [limits["max_messages"], limits["max_bytes"]]))[0].is_over:
        await asyncio.sleep(_CHECK_SECONDS)
    await stash.store.stash_async(stash.name, keep_latest=False)


def _explore_broker(arguments: Namespace) -> None:
    options = client_options(arguments) | {"url": arguments.source}
    settings = passed_options(arguments, "max_messages", "max_bytes") | decoding(arguments)
    is_kept = arguments.store is not None
    with Store(arguments.store) as store:
        name = stash_name(store, arguments.stash, new="messages")
        stash = store.stash(name, **(settings if is_kept else _IN_MEMORY | {"keep_latest": True} | settings))
        topics = arguments.topic or ["#"]
        with Client(**options, store=store, rules=[Rule(topic, stash=name) for topic in topics]) as client:
            # Publishing under the recorder's client id would throw the recorder off the broker.
            credentials = {key: value for key, value in options.items() if key != "client_id"}
            subject = replace(
                store._subject(name), title=client.url, recorder=client, credentials=credentials
            )
            if not is_kept:
                rules = ", ".join(f"ms.Rule({topic!r}, stash=stash)" for topic in topics)
                subject.opening = lambda _: (
                    "# This records anew. To keep what the explorer records, start it with --store FILE.\n"
                    f"stash = ms.Store().stash({name!r})\n"
                    f"client = ms.Client({client.url!r}, store=stash.store, rules=[{rules}])"
                )
            serve(subject, arguments, None if is_kept else lambda: _bound_last_values(stash))


def run(arguments: Namespace) -> None:
    check_installation()
    if "://" in arguments.source and not is_archive(arguments.source):
        return _explore_broker(arguments)
    if stray := passed_options(arguments, *_ONLY_FOR_BROKERS):
        raise InvalidInput(
            f"--{next(iter(stray)).replace('_', '-')} goes with a broker's URL, like mqtt://host"
        )
    if is_archive(arguments.source):
        archive = Archive(arguments.source)
        return serve((archive if arguments.stash is None else archive[arguments.stash])._subject(), arguments)
    if not (path := values.path("the source", arguments.source)).exists():
        raise MissingFile(f"there is no file or folder {str(path)!r}; write a broker as mqtt://host")
    with Store(path, read_only=True) as store:
        return serve(store._subject(arguments.stash and store[arguments.stash].name), arguments)
