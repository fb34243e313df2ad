import { useRef } from "preact/hooks";
import type { Ask, Totals } from "../api";
import { type Query, useQuery } from "../query";

/** A level of the tree. It may be both a topic and the parent of others. */
export class TopicNode {
  /** This topic's own messages, if it is one. */
  own?: { count: number; first: number; last: number };
  /** These three cover all that is below it, too. */
  topicCount = 0;
  first = Infinity;
  last = -Infinity;
  private byName?: Map<string, TopicNode>;
  private inOrder: TopicNode[] = [];
  private isSorted = true;
  private sortKey?: string;

  constructor(
    readonly name: string,
    readonly path: string,
    readonly parent?: TopicNode,
  ) {}

  get children(): readonly TopicNode[] {
    return this.inOrder;
  }

  /** By name, with `line2` before `line10`. Sorted only when a branch is opened. */
  get sortedChildren(): readonly TopicNode[] {
    if (!this.isSorted) {
      const key = (node: TopicNode) => {
        node.sortKey ??= node.name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(20, "0"));
        return node.sortKey;
      };
      this.inOrder.sort((one, other) => (key(one) < key(other) ? -1 : Number(key(one) > key(other))));
      this.isSorted = true;
    }
    return this.inOrder;
  }

  /** The mean time between this topic's own messages. */
  get interval(): number {
    const { own } = this;
    return own && own.last > own.first ? (own.last - own.first) / (own.count - 1) : Infinity;
  }

  child(name: string): TopicNode {
    this.byName ??= new Map();
    let child = this.byName.get(name);
    if (!child) {
      child = new TopicNode(name, this.parent ? `${this.path}/${name}` : name, this);
      this.byName.set(name, child);
      this.inOrder.push(child);
      this.isSorted = false;
    }
    return child;
  }

  addUp(): void {
    this.topicCount = this.own ? 1 : 0;
    this.first = this.own?.first ?? Infinity;
    this.last = this.own?.last ?? -Infinity;
    for (const child of this.inOrder) {
      child.addUp();
      this.topicCount += child.topicCount;
      this.first = Math.min(this.first, child.first);
      this.last = Math.max(this.last, child.last);
    }
  }
}

/** Levels below this many stay together as one, so that no topic can exhaust the call stack. */
export const MOST_LEVELS = 64;

class TopicTree {
  readonly root = new TopicNode("", "");
  readonly byTopic = new Map<string, TopicNode>();
  through = 0;

  /** `isIncrement` says that the totals are only those of the messages after `through`. */
  take(totals: Totals, isIncrement: boolean): this {
    totals.topics.forEach((topic, at) => {
      const node = this.byTopic.get(topic) ?? this.add(topic);
      const earlier = isIncrement ? node.own : undefined;
      node.own = {
        count: (totals.counts[at] ?? 0) + (earlier?.count ?? 0),
        first: Math.min(totals.firsts[at] ?? Infinity, earlier?.first ?? Infinity),
        last: Math.max(totals.lasts[at] ?? -Infinity, earlier?.last ?? -Infinity),
      };
    });
    this.through = totals.through;
    this.root.addUp();
    return this;
  }

  private add(topic: string): TopicNode {
    const levels = topic.split("/");
    if (levels.length > MOST_LEVELS) levels.push(levels.splice(MOST_LEVELS).join("/"));
    const node = levels.reduce((parent, level) => parent.child(level), this.root);
    this.byTopic.set(topic, node);
    return node;
  }
}

export type Topics = Pick<TopicTree, "root" | "byTopic">;

/** Loads all topics, and then mostly what is new. Only a whole load shows what retention has deleted. */
export function useTopics(ask: Ask, filter: string | null, epoch: string, revision: string): Query<Topics> {
  const kept = useRef<{ key: string; tree: TopicTree; reloadAt: number } | undefined>(undefined);
  const key = `${epoch}:${filter}`;
  return useQuery([key], revision, async (signal) => {
    const earlier = kept.current?.key === key ? kept.current : undefined;
    const startedAt = performance.now();
    const after = earlier && startedAt < earlier.reloadAt ? earlier.tree.through : null;
    const totals = await ask("topics", { filter, after }, signal);
    signal.throwIfAborted();
    let tree = (earlier?.tree ?? new TopicTree()).take(totals, after !== null);
    if (after === null) {
      if (tree.byTopic.size > totals.topics.length) tree = new TopicTree().take(totals, false);
      kept.current = {
        key,
        tree,
        reloadAt: startedAt + Math.max(5000, 30 * (performance.now() - startedAt)),
      };
    }
    // A new object, which tells the tree's pane that the nodes have changed.
    return { root: tree.root, byTopic: tree.byTopic };
  });
}
