"""What the explorer needs beyond the core: the built front end, and the `explore` extra."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from mqttstash.errors import MissingFile

_FOLDER = Path(__file__).with_name("static")


def bundled(name: str) -> str:
    try:
        return (_FOLDER / name).read_text("utf-8")
    except FileNotFoundError:
        raise MissingFile(
            "this mqttstash was built without the explorer's page, which takes Node.js 20 or later and npm "
            "to build; install those and then mqttstash again, or install a wheel"
        ) from None


def require(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"the explorer needs {module}: pip install 'mqttstash[explore]'")
