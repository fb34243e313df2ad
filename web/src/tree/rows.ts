import type { Sort } from "../view";
import type { TopicNode } from "./topics";

export interface TreeRow {
  node: TopicNode;
  /** Levels with a single child share its row. */
  label: string;
  depth: number;
  isOpen: boolean;
  parent?: TreeRow;
}

type Order = (one: TopicNode, other: TopicNode) => number;

const ordersUntil = (end: number): Record<Sort, Order | undefined> => ({
  name: undefined,
  rate: (one, other) => other.perSecond(end) - one.perSecond(end),
  age: (one, other) => other.last - one.last,
});

const ROWS_AT_FIRST = 80;

function endOfChain(node: TopicNode): TopicNode {
  const [only, second] = node.children;
  return only && !second && !node.own ? endOfChain(only) : node;
}

/** How many levels can be open before the tree is too long to take in. */
export function depthToOpen(root: TopicNode): number {
  let level = root.children;
  let rows = level.length;
  for (let depth = 0; level.length > 0; depth++) {
    level = level.flatMap((node) => endOfChain(node).children);
    rows += level.length;
    if (rows > ROWS_AT_FIRST && (depth > 0 || root.children.length > 1)) return depth;
  }
  return Infinity;
}

/** How many of `nodes` are at or below each node. */
export function countUpwards(nodes: Iterable<TopicNode | undefined>): Map<TopicNode, number> {
  const counts = new Map<TopicNode, number>();
  for (const start of nodes) {
    for (let node = start; node; node = node.parent) counts.set(node, (counts.get(node) ?? 0) + 1);
  }
  return counts;
}

/** The rows of the open branches. With `shown`, only those of its nodes. */
export function flatten(
  root: TopicNode,
  sort: Sort,
  shown: Map<TopicNode, number> | undefined,
  isOpen: (node: TopicNode, depth: number) => boolean,
): TreeRow[] {
  const rows: TreeRow[] = [];
  const order = ordersUntil(root.last)[sort];
  function addChildren(branch: TopicNode, depth: number, parent?: TreeRow) {
    const children = shown
      ? branch.sortedChildren.filter((child) => shown.has(child))
      : branch.sortedChildren;
    for (const child of order ? children.toSorted(order) : children) {
      const node = endOfChain(child);
      const label = child.name + node.path.slice(child.path.length);
      const row = { node, label, depth, parent, isOpen: node.children.length > 0 && isOpen(node, depth) };
      rows.push(row);
      if (row.isOpen) addChildren(node, depth + 1, row);
    }
  }
  addChildren(root, 0);
  return rows;
}
