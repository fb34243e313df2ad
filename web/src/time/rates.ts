import type { Rates } from "../api";
import type { Explorer } from "../explorer";
import { DAY, HOUR, MINUTE, SECOND } from "../format";
import { type Query, useQuery } from "../query";
import { type Range, rangeKey, spanOf } from "./range";

const MOST_BUCKETS = 300;
/** Round widths, which keep a steady rhythm from looking like a beat and a live timeline from flickering. */
const WIDTHS = [
  ...[10, 100, 1000, 10_000, 100_000].flatMap((size) => [size, 2 * size, 5 * size]),
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 30].map((count) => count * unit)),
  ...[1, 2, 6, 12].map((count) => count * HOUR),
];

export function useRates(explorer: Explorer): Query<Rates> {
  const { ask, selection, range, revisions } = explorer;
  const { filter, where } = selection;
  const key = range ? [filter, where, rangeKey(explorer)] : null;
  return useQuery(key, revisions.range, (signal) => {
    const { since: start, until } = range as Range;
    const least = (until - start) / MOST_BUCKETS;
    const width = WIDTHS.find((round) => round >= least) ?? Math.ceil(least / DAY) * DAY;
    const since = Math.floor(start / width) * width;
    const buckets = Math.floor((until - since) / width) + 1;
    return ask("timeline", { filter, where, since, width, buckets }, signal);
  });
}

/** Messages a second, as steps. The recording covers only a part of its first and last bucket. */
export function perSecond({ since, width, counts }: Rates, recording: Range) {
  const peak = (Math.max(...counts) * SECOND) / width;
  const values = counts.map((count, at) => {
    const start = since + at * width;
    const covered = spanOf({
      since: Math.max(start, recording.since),
      until: Math.min(start + width, recording.until),
    });
    return count && Math.min(peak, (count * SECOND) / Math.max(1, covered));
  });
  values.push(values.at(-1) ?? 0);
  return { times: values.map((_, at) => since + at * width), values };
}
