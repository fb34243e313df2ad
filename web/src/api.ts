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
  is_store: boolean;
  has_archive: boolean;
  can_publish: boolean;
  sending: Sending | null;
}

export interface Selection {
  filter: string | null;
  where: string | null;
  node: string | null;
  is_branch: boolean;
  since: number | null;
  until: number | null;
}

export interface Totals {
  topics: string[];
  counts: number[];
  firsts: number[];
  lasts: number[];
  through: number;
}

/** In columns. Only a silent topic has a usual interval, and one that has only come in snapshots has no last time. */
export interface Activities {
  topic: string[];
  last_time: (number | null)[];
  rate: number[];
  usual_interval: (number | null)[];
  /** When the last message of all came, if that is unusually long ago. */
  quiet_since: number | null;
}

export interface LastValue {
  topic: string;
  time: number;
  value: string;
  /** The broker had it as retained, so it is older than its time. */
  is_snapshot: boolean;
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
  is_snapshot: boolean;
  is_denied: boolean;
}

export type Pair = [name: string, value: string];

export interface Details extends Message {
  fields: [name: string, value: string | null, before: string | null, isChanged: boolean][];
  buffered: [name: string, value: string, time: number | null][];
  notes: string[];
  is_sparse: boolean;
  earlier: (Message & { is_same: boolean }) | null;
  bytes: number;
  /** The first bytes, in Base64. */
  start: string;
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
  unit: string | null;
  /** The filters that select its readings. */
  topics: string[];
}

export type Change = [topic: string, field: string, before: string | null, after: string | null];
export type OutlineLine = [depth: number, name: string, text: string];

/** Without an aggregate it shows the readings. */
export interface Charted {
  topic: string;
  field: string;
  agg: string;
  every: string;
}

export interface Prepared {
  ticket: string;
  target: string;
  count: number;
  is_own: boolean;
  /** About Sparkplug's commands, deaths and host states. */
  warning: string | null;
}

export interface Sending {
  ticket: string;
  target: string;
  count: number;
  done: number;
  is_connected: boolean;
  outcome: string | null;
  has_failed: boolean;
}

/** Each method's arguments and result. */
interface Methods {
  info: [object, Info];
  topics: [{ filter: string | null; after: number | null }, Totals];
  state: [{ topics: string[]; at: number | null; likely_since: number | null }, LastValue[]];
  metrics: [{ topics: string[]; at: number | null }, Record<string, string>];
  activity: [{ filter: string | null; at: number }, Activities];
  search: [{ filter: string | null; words: string[]; at: number | null }, string[][]];
  changes: [
    { filter: string | null; before: number; after: number | null },
    { count: number; rows: Change[] },
  ];
  newest: [{ view: Selection; limit: number }, Message[]];
  count: [{ view: Selection }, number];
  step: [{ view: Selection; time: number; start: MessageKey | null; is_forward: boolean }, Message | null];
  details: [MessageKey, Details];
  payload: [MessageKey & { most: number | null }, string];
  outline: [MessageKey, OutlineLine[] | null];
  saving_decoders: [object, string];
  timeline: [
    { filter: string | null; where: string | null; since: number; width: number; buckets: number },
    Rates,
  ];
  line: [{ topic: string; field: string; since: number; until: number }, Line];
  export: [{ view: Selection; format: string }, { file: string; count: number }];
  python: [
    { view: Selection; charts: Charted[]; moments: Record<"cursor" | "mark" | "until", number | null> },
    string,
  ];
  prepare_publish: [{ url: string; topic: string; payload: string; qos: number; retain: boolean }, Prepared];
  prepare_replay: [
    { url: string; view: Selection; speed: number | null; retain: boolean; prime: boolean },
    Prepared,
  ];
  confirm: [{ ticket: string }, null];
  stop: [{ ticket: string }, null];
}

/** The rows of those paths of the HTTP API that the page uses. Their times are ISO 8601, and durations seconds. */
interface Paths {
  series: { time: string } & Record<string, number | string | null>;
  episodes: { topic: string; start: string; end: string | null; duration: number };
  alarms: {
    id: string;
    name: string;
    state: string;
    source: string;
    start: string;
    duration: number;
    message: string;
  };
}

export type Row<P extends keyof Paths> = Paths[P];
export type Arguments = Record<string, string | string[] | number | null>;
export type Reply = { result: unknown } | { error: string };

/** What goes for every question. */
export interface Scope {
  stash: string | null;
  options?: { tz: string; decode: Record<string, string> | null; with_archive: boolean };
}

/** What differs between the page and the notebook. */
export interface Host {
  send(request: { method: string; arguments: object }, signal?: AbortSignal): Promise<Reply>;
  /** Asks a path of the HTTP API, for its rows and notes. */
  get(name: keyof Paths, given: Arguments, scope: Scope, signal: AbortSignal): Promise<Reply>;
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

export type Get = <P extends keyof Paths>(
  name: P,
  given: Arguments,
  signal: AbortSignal,
) => Promise<{ rows: Paths[P][]; notes: string[] }>;

function resultOf(reply: Reply): never {
  if ("error" in reply) throw new Error(reply.error);
  return reply.result as never;
}

export function asking(host: Host, scope: Scope): Ask {
  return (method, given, signal) =>
    host.send({ method, arguments: { ...given, ...scope } }, signal).then(resultOf);
}

export function getting(host: Host, scope: Scope): Get {
  return (name, given, signal) => host.get(name, given, scope, signal).then(resultOf);
}

export function toIso(time: number): string {
  const milliseconds = Math.floor(time / 1000);
  return new Date(milliseconds)
    .toISOString()
    .replace("Z", `${String(time - milliseconds * 1000).padStart(3, "0")}Z`);
}

export const fromIso = (text: string): number => Date.parse(text) * 1000 + Number(text.slice(23, 26));

export const messageKey = ({ topic, time, seq }: MessageKey): MessageKey => ({ topic, time, seq });

/** Two recorders in one archive may both have a `seq`. */
export const messageId = (message: MessageKey): string => `${message.seq},${message.time},${message.topic}`;

export function causeOf(error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^[a-z]+ /, (word) => word.charAt(0).toUpperCase() + word.slice(1));
}
