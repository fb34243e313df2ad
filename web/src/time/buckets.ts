import { type Charted, fromIso, toIso } from "../api";
import type { Explorer } from "../explorer";
import { DAY, HOUR, MINUTE, SECOND } from "../format";
import { useQuery } from "../query";
import { type Range, rangeKey, spanOf } from "./range";

/** Each aggregate's name on the page, and whether it is an amount, which is drawn from zero. */
export const AGGREGATES: Record<string, [string, boolean]> = {
  mean: ["Mean", false],
  time_mean: ["Mean over time", false],
  min: ["Lowest", false],
  max: ["Highest", false],
  increase: ["Counter increase", true],
  integral: ["Integral (energy)", true],
  sum: ["Sum", true],
  count: ["Count", true],
};

/** Each bucket's name on the page, and about its width. */
export const BUCKETS: Record<string, [string, number]> = {
  "1s": ["second", SECOND],
  "1m": ["minute", MINUTE],
  "15m": ["15 min", 15 * MINUTE],
  "1h": ["hour", HOUR],
  "1d": ["day", DAY],
  "1w": ["week", 7 * DAY],
  "1mo": ["month", 30 * DAY],
};
const [USUAL_BUCKETS, MOST_BUCKETS] = [100, 10_000];

export function bucketFor(range: Range): string {
  return (
    Object.entries(BUCKETS).find(([, [, width]]) => spanOf(range) <= USUAL_BUCKETS * width)?.[0] ?? "1mo"
  );
}

export function unitOf(agg: string, unit: string | null): string | null {
  if (agg === "count") return null;
  return agg === "integral" ? (unit?.endsWith("W") ? `${unit}h` : `${unit ?? "value"} × h`) : unit;
}

/** Each bucket's value, from its start to its end. */
export function useBuckets(explorer: Explorer, charted: Charted, range: Range, topics: string[] | undefined) {
  const { field, agg, every } = charted;
  return useQuery(
    agg && topics ? [charted, rangeKey(explorer)] : null,
    explorer.revisions.range,
    async (signal) => {
      if (spanOf(range) > MOST_BUCKETS * (BUCKETS[every]?.[1] ?? Infinity))
        throw new Error("These buckets are too many to draw. Choose wider ones, or zoom in.");
      const within = { since: toIso(range.since), until: toIso(range.until + 1) };
      const { rows, notes } = await explorer.get(
        "series",
        { topic: topics ?? null, field, agg, every, by: null, ...within },
        signal,
      );
      const starts = rows.map((row) => fromIso(row.time));
      return {
        notes,
        times: starts.flatMap((start, at) => [start, starts[at + 1] ?? range.until]),
        values: rows.flatMap(({ time: _, ...columns }) => {
          const [value] = Object.values(columns);
          return typeof value === "number" ? [value, value] : [null, null];
        }),
      };
    },
  );
}
