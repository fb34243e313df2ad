import { fromIso, toIso } from "../api";
import type { Explorer } from "../explorer";
import { SECOND } from "../format";
import { type Query, useQuery } from "../query";
import { type Range, rangeKey } from "./range";

export const MOST_EPISODES = 1000;

export interface Episode extends Range {
  topic: string;
}

/** The times in the range in which Where held, in order. */
export function useEpisodes(explorer: Explorer): Query<Episode[]> {
  const { get, selection, range, revisions } = explorer;
  const { filter, where } = selection;
  const key = range && where ? [filter, where, rangeKey(explorer)] : null;
  return useQuery(key, revisions.range, async (signal) => {
    const { since, until } = range as Range;
    const given = {
      topic: filter,
      where,
      since: toIso(since),
      until: toIso(until + 1),
      longest: MOST_EPISODES,
    };
    const { rows } = await get("episodes", given, signal);
    return rows
      .map(({ topic, start, duration }) => ({
        topic,
        since: fromIso(start),
        until: fromIso(start) + duration * SECOND,
      }))
      .sort((one, other) => one.since - other.since);
  });
}
