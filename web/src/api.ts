/** What `python/mqttstash/explorer` answers. Times are microseconds since 1970, and every `until` is inclusive. */

export interface Info {
  title: string;
  stashes: string[];
  stash: string | null;
  revision: number;
  now: number;
  is_recording: boolean;
  broker: string | null;
  trouble: string | null;
  can_publish: boolean;
}

export interface Selection {
  filter: string | null;
  where: string | null;
  node: string | null;
  is_branch: boolean;
  since: number | null;
  until: number | null;
  cursor: number | null;
}

export interface Totals {
  topics: string[];
  counts: number[];
  firsts: number[];
  lasts: number[];
  through: number;
}

export interface LastValue {
  topic: string;
  time: number;
  value: string;
  /** Its messages have only the values that changed, so `metrics` gives the rest. */
  is_sparse: boolean;
}

export interface MessageKey {
  topic: string;
  time: number;
  seq: number;
}

export interface Message extends MessageKey {
  value: string;
  is_retained: boolean;
  is_denied: boolean;
}

export type Pair = [name: string, value: string];

export interface Details extends Message {
  fields: Pair[];
  notes: string[];
  is_sparse: boolean;
  earlier: (Message & { fields: Pair[] }) | null;
  bytes: number;
  hex: string;
  facts: Pair[];
  publisher: Pair[];
  properties: Pair[];
  user_properties: Pair[];
}

export interface Gap {
  start: number;
  end: number | null;
  is_kept: boolean;
}

export interface Rates {
  since: number;
  width: number;
  counts: number[];
  gaps: Gap[];
}

export interface Line {
  times: number[];
  values: (number | null)[];
  states: string[];
  is_stepped: boolean;
}

export type Change = [topic: string, field: string, before: string | null, after: string | null];
export type Charted = [topic: string, field: string];

export interface Prepared {
  ticket: string;
  target: string;
  count: number;
  is_own: boolean;
  /** About Sparkplug's commands, deaths and host states. */
  warning: string | null;
}

export interface Progress {
  done: number;
  outcome: string | null;
  has_failed: boolean;
}

/** Each method's arguments and result. */
interface Methods {
  info: [object, Info];
  topics: [{ filter: string | null; after: number | null }, Totals];
  state: [{ topics: string[]; at: number | null; likely_since: number | null }, LastValue[]];
  metrics: [{ topics: string[]; at: number | null }, Record<string, Pair[]>];
  silent: [
    { filter: string | null; topics: string[] | null; at: number | null },
    [topic: string, usual: number | null][],
  ];
  changes: [
    { filter: string | null; before: number; after: number | null },
    { count: number; rows: Change[] },
  ];
  newest: [{ view: Selection; limit: number }, Message[]];
  step: [{ view: Selection; time: number; seq: number | null; is_forward: boolean }, Message | null];
  details: [MessageKey, Details];
  timeline: [
    { filter: string | null; where: string | null; since: number; width: number; buckets: number },
    Rates,
  ];
  line: [{ topic: string; field: string; since: number; until: number }, Line];
  export: [{ view: Selection; format: string }, { file: string; count: number }];
  python: [{ view: Selection; charts: Charted[]; mark: number | null; limit: number }, string];
  prepare_publish: [{ url: string; topic: string; payload: string; qos: number; retain: boolean }, Prepared];
  prepare_replay: [{ url: string; view: Selection; speed: number | null }, Prepared];
  confirm: [{ ticket: string }, null];
  progress: [{ ticket: string }, Progress];
  stop: [{ ticket: string }, null];
}

export type Reply = { result: unknown } | { error: string };

/** What differs between the page and the notebook. */
export interface Host {
  send(request: { method: string; arguments: object }, signal?: AbortSignal): Promise<Reply>;
  /** Hands an exported file to the user, and says where it went. */
  deliver(file: string): string;
  /** What to do when no answer comes. */
  noAnswer: string;
  /** Whether the view is kept in the address bar, and keys work without a click. */
  isWholePage: boolean;
}

export type Ask = <M extends keyof Methods>(
  method: M,
  given: Methods[M][0],
  signal?: AbortSignal,
) => Promise<Methods[M][1]>;

export function asking(host: Host, stash: string | null): Ask {
  return async (method, given, signal) => {
    const reply = await host.send({ method, arguments: { ...given, stash } }, signal);
    if ("error" in reply) throw new Error(reply.error);
    return reply.result as never;
  };
}

export function causeOf(error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^[a-z]+ /, (word) => word.charAt(0).toUpperCase() + word.slice(1));
}
