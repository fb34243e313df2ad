import { useMemo } from "preact/hooks";
import type { Activities } from "../api";
import type { Explorer } from "../explorer";
import { type Query, useQuery } from "../query";
import type { TopicNode, Topics } from "./topics";

/** Of one topic at the cursor, or added up over a branch. */
export interface Activity {
  rate: number;
  last: number;
  silentCount: number;
  usualInterval: number | null;
}

export interface TreeActivity {
  own: Map<TopicNode, Activity>;
  /** Of each branch, with its own topic. */
  branches: Map<TopicNode, Activity>;
  quietSince: number | null;
}

function inTree(found: Activities, { byTopic }: Topics): TreeActivity {
  const [own, branches] = [new Map<TopicNode, Activity>(), new Map<TopicNode, Activity>()];
  found.topic.forEach((topic, at) => {
    const node = byTopic.get(topic);
    if (!node) return;
    const usualInterval = found.usual_interval[at] ?? null;
    const [rate, last] = [found.rate[at] ?? 0, found.last_time[at] ?? -Infinity];
    const silentCount = Number(usualInterval !== null);
    own.set(node, { rate, last, silentCount, usualInterval });
    for (let branch = node.children.length > 0 ? node : node.parent; branch; branch = branch.parent) {
      const sum = branches.get(branch) ?? { rate: 0, last, silentCount: 0, usualInterval: null };
      sum.rate += rate;
      sum.last = Math.max(sum.last, last);
      sum.silentCount += silentCount;
      branches.set(branch, sum);
    }
  });
  return { own, branches, quietSince: found.quiet_since };
}

export function useActivity(
  explorer: Explorer,
  topics: Topics | undefined,
  isHeld: boolean,
): Query<TreeActivity> {
  const { ask, view, selection, recording, revisions } = explorer;
  const { filter } = selection;
  const at = view.cursor ?? recording?.until;
  const load = (signal: AbortSignal) => ask("activity", { filter, at: at ?? 0 }, signal);
  const query = useQuery(recording ? [filter, view.cursor] : null, revisions.cursor, load, isHeld);
  const data = useMemo(
    () => query.data && topics && inTree(query.data, topics),
    [query.data, topics?.root, topics?.byTopic.size],
  );
  return { ...query, data };
}
