"""Asks two stashes one of `long_histories`' questions."""

import mqttstash as ms
from mqttstash._base.calls import wait
from mqttstash.read.series import SeriesQuery


def lines(stash, topic, field, by, time, fills_range, **selection):
    query = SeriesQuery(topic, field, by=by, time=time)
    selected = ms.Reader(stash, topic, **selection)._for_core().accepted_by_default()
    return repr(wait(stash._source.lines(selected, query.core, style=None, fills_range=fills_range)))


def timeline(stash, topic, **selection):
    return wait(stash._source.arrival_counts(ms.Reader(stash, topic, **selection)._for_core(), 0, 77_000_000))


def answer(stash, call, arguments):
    try:
        if call in ("lines", "timeline"):
            return {"lines": lines, "timeline": timeline}[call](stash, **arguments)
        found = getattr(stash, call)(**arguments)
    except (ms.InvalidInput, ms.NotFound) as error:
        return type(error)
    # An open episode grows by the moment.
    return (
        found.to_arrow().drop_columns({"episodes": ["duration"], "read": ["stash"]}.get(call, [])),
        found.skipped,
        getattr(found, "undecoded", None),
    )


def compare(quick, plain, question):
    """Returns the answer."""
    found = answer(quick, *question)
    if found != answer(plain, *question):
        # A value may hold until the very moment of the question.
        before, again, after = (answer(stash, *question) for stash in (plain, quick, plain))
        assert again == before or before != after, question
    return found
