"""The topics of a stash, as a table and as a tree."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from mqttstash import _native
from mqttstash._base.display import CODE, MUTED, escaped, plural
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages

_MOST_LINES = 1000
_MOST_CHILDREN = 100
_DEEPEST = 24
_INDENT = "margin-left:.3em;padding-left:.8em;border-left:1px solid #8884"


@dataclass
class _Node:
    name: str
    messages: int = 0
    topics: int = 0
    row: Message | None = None
    children: dict[str, _Node] = field(default_factory=dict)
    shown: int = 0
    """How many of the children are drawn."""


class Topics(Messages):
    """A row per topic. A notebook shows it as a collapsible tree."""

    def __init__(self, table: _native.Table, last_messages: _native.Table) -> None:
        super().__init__(table)
        self._whole, self._last_messages = Messages(table), Messages(last_messages)
        self._places: dict[str, int] = {}

    def _brief_names(self) -> list[str]:
        return [*(name for name in self.column_names if name != "last_payload"), "last_payload"]

    def _shown(self, row: Message, name: str) -> object:
        if name == "rate" and row[name] is not None:
            return f"{float(f'{row[name]:.3g}'):g}/s"
        if name != "last_payload":
            return row[name]
        if not self._places:
            self._places.update((topic, place) for place, topic in enumerate(self._whole["topic"]))
        return self._last_messages[self._places[row.topic]]._shown("payload")

    def _tree(self) -> _Node:
        root = _Node("")
        for row in self:
            node = root
            for level in row.topic.split("/", _DEEPEST):
                node = node.children.get(level) or node.children.setdefault(level, _Node(level))
                node.messages += row["count"]
                node.topics += row.get("topics", 1)
            node.row = row
        # Breadth first, so that the line limit drops deep levels and not whole branches.
        left, queue = _MOST_LINES, deque([root])
        while queue and left:
            node = queue.popleft()
            node.shown = min(len(node.children), _MOST_CHILDREN, left)
            left -= node.shown
            queue.extend(list(node.children.values())[: node.shown])
        return root

    def _repr_html_(self) -> str:
        root = self._tree()
        total = sum(child.messages for child in root.children.values())
        topics = sum(child.topics for child in root.children.values())
        title = f"{plural(topics, 'topic')}, {plural(total, 'message')}"
        return f'<div style="line-height:1.6"><b>{title}</b>{_children(self, root, len(self) <= 30)}</div>'


def _children(topics: Topics, node: _Node, opened: bool) -> str:
    drawn = [
        _branch(topics, child, opened or len(node.children) == 1 == len(child.children))
        for child in list(node.children.values())[: node.shown]
    ]
    if node.shown < len(node.children):
        drawn.append(f'<div style="{MUTED}">… {len(node.children) - node.shown:,} more</div>')
    return "".join(drawn)


def _branch(topics: Topics, node: _Node, opened: bool) -> str:
    name = escaped(node.name, 60) if node.name else "<i>(empty)</i>"
    counts = plural(node.messages, "message") + (
        f" on {plural(node.topics, 'topic')}" if node.topics > 1 or node.children else ""
    )
    last = topics._shown(node.row, "last_payload") if node.row else None
    value = f' <span style="{CODE}">{escaped(last, 70)}</span>' if node.row else ""
    line = f'<b>{name}</b> <span style="{MUTED};margin:0 .5em">{counts}</span>{value}'
    if not node.children:
        return f'<div style="margin-left:1em">{line}</div>'
    summary = f'<summary style="cursor:pointer;display:list-item">{line}</summary>'
    inner = f'<div style="{_INDENT}">{_children(topics, node, opened)}</div>'
    return f"<details{' open' if opened else ''}>{summary}{inner}</details>"
