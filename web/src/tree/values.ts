import { useMemo } from "preact/hooks";
import type { LastValue } from "../api";
import type { Explorer } from "../explorer";
import { useQuery } from "../query";
import type { TopicNode, Topics } from "./topics";

const MOST_WORDS = 10;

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
    return last && metrics ? { ...last, value: metrics } : last;
  }
  return { lastOf, isLoading: state.isLoading || held.isLoading, error: state.error ?? held.error };
}

/** The topics that have each word of the search in their name or in their payload at the cursor. */
export function useSearch({ ask, view, selection, revisions }: Explorer, topics: Topics | undefined) {
  const { filter } = selection;
  const words = view.search.toLowerCase().split(/\s+/).filter(Boolean).slice(0, MOST_WORDS);
  const inValues = useQuery(
    words.length > 0 ? [filter, words, view.cursor] : null,
    revisions.cursor,
    async (signal) => {
      const found = await ask("search", { filter, words, at: view.cursor }, signal);
      return new Map(words.map((word, at) => [word, new Set(found[at])]));
    },
  );
  const found = useMemo(() => {
    const has = (topic: string, word: string) =>
      topic.toLowerCase().includes(word) || inValues.data?.get(word)?.has(topic);
    const all = topics && words.length > 0 ? [...topics.byTopic.values()] : undefined;
    return all?.filter(({ path }) => words.every((word) => has(path, word)));
  }, [topics, view.search, inValues.data]);
  return { ...inValues, data: found };
}
