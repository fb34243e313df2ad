import json
import logging

import pytest

import mqttstash as ms
from support import until
from support.receivers import SECRET

HOT = {"name": "hot", "where": "celsius > 250"}


def test_a_devices_text_stays_text_in_a_mail_and_in_json(stash, mailbox, webhook):
    note = '<img src=x onerror="alert(1)">\r\nBcc: thief@plant.test'
    with ms.Alarm(
        stash, "#", **HOT, by="note", message="{note}", notify=[mailbox.url + "&format=html", webhook.url]
    ):
        stash.append("oven", json.dumps({"celsius": 300, "note": note}))
        until(lambda: mailbox.mails and webhook.posts)
    (mail,), shown = mailbox.mails, note.replace("\r\n", r"\r\n")
    assert (mail["Subject"], mail["Bcc"]) == (f"hot: active on {shown}", None)
    assert "<img" not in mail.get_body(["html"]).get_content()
    assert webhook.lines()[0].startswith(f"Active: {shown} (since 20")


def test_five_hundred_devices_that_fall_silent_make_one_notification(stash, webhook):
    with ms.Alarm(stash, "#", name="silent", silent=1, notify=webhook.url) as alarm:
        for number in range(500):
            stash.append(f"device/{number}", "1")
        until(lambda: alarm.stats().sent == 500)
    assert [post["title"] for post in webhook.posts] == ["silent: 500 active"]
    assert webhook.lines()[-1] == "… and 300 more"


def test_a_dead_or_slow_receiver_delays_no_other_and_its_url_stays_secret(
    file_store, webhook, mailbox, caplog
):
    caplog.set_level(logging.DEBUG)
    stash, webhook.status = file_store.stash("all"), 500
    with ms.Alarm(stash, "#", **HOT, notify=[webhook.url, mailbox.url]) as alarm:
        stash.append("a", '{"celsius": 300}')
        assert until(lambda: alarm.trouble) == "notify 1 (JSON): it answered with status 500"
        webhook.is_open.clear()
        stash.append("b", '{"celsius": 300}')
        until(lambda: len(mailbox.lines()) == 2)
        assert alarm.stats().waiting == 2
        webhook.is_open.set()
    webhook.status = 200
    with alarm:
        until(lambda: len(webhook.lines()) == 2)
    assert len(mailbox.lines()) == 2
    path = file_store.path
    file_store.close()
    assert SECRET not in caplog.text + repr(alarm)
    assert SECRET.encode() not in path.read_bytes()


def test_a_trial_says_which_receiver_failed(stash, webhook, mailbox):
    webhook.status = 403
    with pytest.raises(ms.ConnectError, match=r"^notify 2 \(JSON\): it answered with status 403$"):
        ms.Alarm(stash, "#", **HOT, notify=[mailbox.url, webhook.url]).test()
    assert "nothing is wrong" in mailbox.lines()[0]
