import type { TreeActivity } from "./activity";
import type { TopicNode } from "./topics";

export interface TreeRow {
  node: TopicNode;
  /** Levels with a single child share its row. */
  label: string;
  depth: number;
  canOpen: boolean;
  isOpen: boolean;
  parent?: TreeRow;
}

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

/** The topics without their branches, the busiest first. With `shown`, only those of its nodes. */
export function busiest(
  topics: Iterable<TopicNode>,
  shown: Set<TopicNode> | undefined,
  activity?: TreeActivity,
): TreeRow[] {
  const rated = Array.from(shown ?? topics, (node) => ({ node, rate: activity?.own.get(node)?.rate ?? 0 }));
  rated.sort((one, other) => other.rate - one.rate || (one.node.path < other.node.path ? -1 : 1));
  return rated.map(({ node }) => ({ node, label: node.path, depth: 0, canOpen: false, isOpen: false }));
}

/** The rows of the open branches. With `shown`, only those of its nodes. With `byAge`, the newest come first. */
export function flatten(
  root: TopicNode,
  byAge: TreeActivity | undefined,
  shown: Map<TopicNode, number> | undefined,
  isOpen: (node: TopicNode, depth: number) => boolean,
): TreeRow[] {
  const rows: TreeRow[] = [];
  const last = (node: TopicNode) =>
    Math.max(-Number.MAX_VALUE, (byAge?.branches.get(node) ?? byAge?.own.get(node))?.last ?? -Infinity);
  const order = byAge && ((one: TopicNode, other: TopicNode) => last(other) - last(one));
  function addChildren(branch: TopicNode, depth: number, parent?: TreeRow) {
    const children = shown
      ? branch.sortedChildren.filter((child) => shown.has(child))
      : branch.sortedChildren;
    for (const child of order ? children.toSorted(order) : children) {
      const node = endOfChain(child);
      const label = child.name + node.path.slice(child.path.length);
      const canOpen = node.children.length > 0;
      const row = { node, label, depth, parent, canOpen, isOpen: canOpen && isOpen(node, depth) };
      rows.push(row);
      if (row.isOpen) addChildren(node, depth + 1, row);
    }
  }
  addChildren(root, 0);
  return rows;
}
