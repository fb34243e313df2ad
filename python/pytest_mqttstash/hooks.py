"""Hooks for a project's `conftest.py`."""

from __future__ import annotations

from typing import Any


def pytest_mqtt_redact(message: dict[str, Any]) -> bool | None:
    """Changes a message in place before it is written to a cassette or compared with one.

    Returning False leaves the message out.
    """
