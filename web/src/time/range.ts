import type { Explorer } from "../explorer";
import { MILLISECOND, SECOND } from "../format";
import type { View } from "../view";

export interface Range {
  since: number;
  until: number;
}

const SHORTEST = 10 * MILLISECOND;

export const spanOf = ({ since, until }: Range): number => until - since;

export function shownRange({ since, until, last }: View, recording: Range): Range {
  const end = until ?? recording.until;
  const start = last === null ? (since ?? Math.min(recording.since, end - SECOND)) : end - last;
  return { since: Math.min(start, end - SHORTEST), until: end };
}

export const WHOLE = { since: null, until: null, last: null };

export function fixedRange(since: number, until: number): Partial<View> {
  return { since: Math.floor(since), until: Math.ceil(Math.max(until, since + SHORTEST)), last: null };
}

/** `factor` times as long, around `centre`, and within the recording. */
export function zoomed(range: Range, factor: number, centre: number, recording: Range): Partial<View> {
  const span = spanOf(range) * factor;
  if (span >= spanOf(recording)) return WHOLE;
  const since = Math.max(recording.since, Math.min(centre - span / 2, recording.until - span));
  return fixedRange(since, since + span);
}

/** The range follows where the cursor would leave it. */
export function moveCursor({ range, recording, update }: Explorer, cursor: number): void {
  const isOutside = range && recording && (cursor < range.since || cursor > range.until);
  update({ cursor, message: null, ...(isOutside && zoomed(range, 1, cursor, recording)) });
}

/** The range as a query's key. One that follows the clock stays the same choice. */
export function rangeKey({ view, recording }: Explorer): unknown[] {
  return [view.since, view.until, view.last, view.withArchive && recording?.since];
}
