"""The build back end: maturin's, after Node.js has bundled the explorer's front end."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import maturin
from maturin import *  # noqa: F403

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def _bundle() -> None:
    is_sdist = Path("PKG-INFO").exists()
    if is_sdist and Path("python/mqttstash/explorer/static/page.js").exists():
        return
    npm = shutil.which("npm") or "npm"
    try:
        if not Path("web/node_modules").exists():
            subprocess.run([npm, "ci", "--omit=dev", "--ignore-scripts"], cwd="web", check=True)
        subprocess.run([npm, "run", "build"], cwd="web", check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"warning: building without the explorer, which needs Node.js 20: {error}", file=sys.stderr)


def build_wheel(*args: Any, **kwargs: Any) -> str:
    _bundle()
    return maturin.build_wheel(*args, **kwargs)


def build_editable(*args: Any, **kwargs: Any) -> str:
    _bundle()
    return maturin.build_editable(*args, **kwargs)


def build_sdist(*args: Any, **kwargs: Any) -> str:
    _bundle()
    return maturin.build_sdist(*args, **kwargs)
