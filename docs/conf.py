"""`make docs` builds the manual, with the API reference from the docstrings."""

from sphinx.application import Sphinx

project = "mqttstash"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False
myst_heading_anchors = 3
# Docstrings mark code as Markdown does.
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseException,object,Mapping,Sequence,tuple",
}


def _is_async_twin(
    app: object, what: str, name: str, member: object, skip: bool, options: object
) -> bool | None:
    """The page says once that each call has one."""
    return True if name.endswith("_async") and name not in ("connect_async", "start_async") else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", _is_async_twin)
