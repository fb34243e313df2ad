import { useCallback, useEffect, useState } from "preact/hooks";
import { type Charted, type MessageKey, messageId } from "./api";
import { BROWSER_ZONE, isZone } from "./zone";

export const SORTS = ["name", "rate", "age"] as const;
export const PANES = ["Topics", "Messages", "Charts"] as const;
export const LIST_TABS = ["Messages", "Changes", "Alarms"] as const;
export const DETAIL_TABS = ["Fields", "Tree", "Text", "Hex", "Properties"] as const;
export type Sort = (typeof SORTS)[number];
export const MOST_CHARTS = 12;
const CHART_PARTS = {
  topic: "chartTopic",
  field: "chartField",
  agg: "chartAgg",
  every: "chartEvery",
} as const;

/** All that the user has chosen. The address bar keeps it. */
export interface View {
  stash: string | null;
  filter: string;
  where: string;
  search: string;
  sort: Sort;
  onlySilent: boolean;
  zone: string;
  /** A decoder that is being tried, and its topic filter. */
  decoder: string;
  decoderTopic: string;
  /** Whether the recording begins with the stash's archive. */
  withArchive: boolean;
  /** The chosen row of the tree, alone or with all below it. */
  node: string | null;
  isBranch: boolean;
  /** The branches that the user has opened and closed. */
  opened: string[];
  closed: string[];
  /** A fixed range, or the `last` so many microseconds, or else the whole recording. */
  since: number | null;
  until: number | null;
  last: number | null;
  /** Null stands for the end of the recording, which moves while it is recorded. */
  cursor: number | null;
  /** The moment that the cursor's is compared with. */
  mark: number | null;
  charts: Charted[];
  message: MessageKey | null;
  /** While a message is chosen the cursor is on it, and the list still ends here. */
  listEnd: number | null;
  pane: (typeof PANES)[number];
  listTab: (typeof LIST_TABS)[number];
  detailTab: (typeof DETAIL_TABS)[number];
  /** The sizes of panes, in percent. */
  treeShare: number | null;
  chartsShare: number | null;
  listShare: number | null;
}

function fromHash(hash: string): View {
  const parts = new URLSearchParams(hash.slice(1));
  const text = (name: string) => parts.get(name) ?? "";
  const flag = (name: string) => text(name) === "true";
  const integer = (name: string) => (/^-?\d{1,16}$/.test(text(name)) ? Number(text(name)) : null);
  const oneOf = <T extends string>(name: string, all: readonly [T, ...T[]]) =>
    all.find((one) => one === text(name)) ?? all[0];
  const chart = (topic: string, at: number): Charted => {
    const part = (name: keyof Charted) => parts.getAll(CHART_PARTS[name])[at] ?? "";
    return { topic, field: part("field"), agg: part("agg"), every: part("every") };
  };
  const [, seq, time, topic] = /^(\d+),(-?\d+),(.*)$/s.exec(text("message")) ?? [];
  return {
    stash: parts.get("stash"),
    filter: text("filter"),
    where: text("where"),
    search: text("search"),
    sort: oneOf("sort", SORTS),
    onlySilent: flag("onlySilent"),
    zone: [text("zone"), BROWSER_ZONE].find(isZone) ?? "UTC",
    decoder: text("decoder"),
    decoderTopic: text("decoderTopic"),
    withArchive: flag("withArchive"),
    node: parts.get("node"),
    isBranch: flag("isBranch"),
    opened: parts.getAll("opened"),
    closed: parts.getAll("closed"),
    since: integer("since"),
    until: integer("until"),
    last: integer("last"),
    cursor: integer("cursor"),
    mark: integer("mark"),
    charts: parts.getAll(CHART_PARTS.topic).slice(0, MOST_CHARTS).map(chart),
    message: topic === undefined ? null : { seq: Number(seq), time: Number(time), topic },
    listEnd: integer("listEnd"),
    pane: oneOf("pane", PANES),
    listTab: oneOf("listTab", LIST_TABS),
    detailTab: oneOf("detailTab", DETAIL_TABS),
    treeShare: integer("treeShare"),
    chartsShare: integer("chartsShare"),
    listShare: integer("listShare"),
  };
}

export const INITIAL = fromHash("");

function toHash({ charts, message, ...plain }: View): string {
  const parts = new URLSearchParams();
  for (const [name, value] of Object.entries(plain)) {
    if (value !== INITIAL[name as keyof View])
      for (const one of [value].flat()) parts.append(name, String(one));
  }
  for (const chart of charts) {
    for (const [part, name] of Object.entries(CHART_PARTS)) parts.append(name, chart[part as keyof Charted]);
  }
  if (message) parts.set("message", messageId(message));
  return parts.toString();
}

export type Update = (changes: Partial<View>) => void;

export function useView(isInAddressBar: boolean): [View, Update] {
  const [view, setView] = useState(() => (isInAddressBar ? fromHash(location.hash) : INITIAL));
  useEffect(() => {
    if (!isInAddressBar) return;
    const follow = (event: HashChangeEvent) => setView(fromHash(new URL(event.newURL).hash));
    addEventListener("hashchange", follow);
    // Browsers limit how often an address may change, and a dragged cursor would pass that.
    const timer = setTimeout(() => history.replaceState(null, "", `#${toHash(view)}`), 150);
    return () => {
      removeEventListener("hashchange", follow);
      clearTimeout(timer);
    };
  }, [view, isInAddressBar]);
  return [view, useCallback((changes) => setView((earlier) => ({ ...earlier, ...changes })), [])];
}
