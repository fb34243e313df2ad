"""Stands in for the compiled module of this name, which Python loads instead once it is built.

import-linter sees only `.py` files. Without this one, it takes each import of `_native` for an import of the
whole package.
"""

raise ImportError("the Rust core of mqttstash is not built; run `make setup`, or reinstall mqttstash")
