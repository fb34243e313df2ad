import type { LastValue } from "../api";
import type { Explorer } from "../explorer";
import { useQuery } from "../query";
import type { TopicNode } from "./topics";

/** The last message, at the cursor, of the topics in sight. */
export function useLastValues({ ask, view, revisions }: Explorer, inSight: TopicNode[]) {
  const at = view.cursor;
  const nodes = inSight.filter(({ own }) => own && (at === null || own.first <= at));
  const topics = nodes.map((node) => node.path).sort();
  const state = useQuery([topics, at], at === null ? revisions.live : revisions.cursor, async (signal) => {
    const likely = nodes.map(({ own, interval }) =>
      own && at !== null && at < own.last ? Math.max(own.first, at - 2 * interval) : (own?.last ?? 0),
    );
    const likely_since = Math.floor(Math.min(...likely));
    const found = topics.length ? await ask("state", { topics, at, likely_since }, signal) : [];
    return new Map(found.map((last) => [last.topic, last]));
  });
  const sparkplug = topics.filter((topic) => state.data?.get(topic)?.is_sparse);
  const held = useQuery(sparkplug.length ? [sparkplug, at] : null, revisions.cursor, (signal) =>
    ask("metrics", { topics: sparkplug, at }, signal),
  );

  function lastOf(topic: string): LastValue | undefined {
    const last = state.data?.get(topic);
    const metrics = last?.is_sparse ? held.data?.[topic] : undefined;
    return last && metrics ? { ...last, value: metrics.map((pair) => pair.join(": ")).join(", ") } : last;
  }
  return { topics, lastOf, isLoading: state.isLoading || held.isLoading, error: state.error };
}

/** The topics that are overdue at the cursor, with their usual interval: among `topics`, or with null among all. */
export function useSilent(explorer: Explorer, topics: string[] | null, isHeld: boolean) {
  const { ask, info, view, selection, recording, revisions } = explorer;
  const { filter } = selection;
  const at = view.cursor ?? (info.is_recording ? null : (recording?.until ?? null));
  const key = recording && topics?.length !== 0 ? [filter, topics, view.cursor] : null;
  const load = async (signal: AbortSignal) => new Map(await ask("silent", { filter, topics, at }, signal));
  return useQuery(key, revisions.cursor, load, isHeld);
}
