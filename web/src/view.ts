import { useCallback, useEffect, useState } from "preact/hooks";
import type { Charted, MessageKey } from "./api";

export const SORTS = ["name", "rate", "age"] as const;
export type Sort = (typeof SORTS)[number];
export const MOST_CHARTS = 12;

/** All that the user has chosen. The address bar keeps it. */
export interface View {
  stash: string | null;
  filter: string;
  where: string;
  search: string;
  sort: Sort;
  onlySilent: boolean;
  /** The chosen row of the tree. */
  node: string | null;
  isBranch: boolean;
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
}

export const INITIAL: View = {
  stash: null,
  filter: "",
  where: "",
  search: "",
  sort: "name",
  onlySilent: false,
  node: null,
  isBranch: false,
  since: null,
  until: null,
  last: null,
  cursor: null,
  mark: null,
  charts: [],
  message: null,
};

function toHash(view: View): string {
  const parts = new URLSearchParams();
  for (const [name, value] of Object.entries(view)) {
    if (name !== "charts" && name !== "message" && value !== INITIAL[name as keyof View]) {
      parts.set(name, String(value));
    }
  }
  for (const [topic, field] of view.charts) {
    parts.append("chartTopic", topic);
    parts.append("chartField", field);
  }
  if (view.message) parts.set("message", `${view.message.seq},${view.message.time},${view.message.topic}`);
  return parts.toString();
}

function fromHash(hash: string): View {
  const parts = new URLSearchParams(hash.slice(1));
  const integer = (name: string) =>
    /^-?\d{1,16}$/.test(parts.get(name) ?? "") ? Number(parts.get(name)) : null;
  const fields = parts.getAll("chartField");
  const [, seq, time, topic] = /^(\d+),(-?\d+),(.*)$/s.exec(parts.get("message") ?? "") ?? [];
  return {
    stash: parts.get("stash"),
    filter: parts.get("filter") ?? "",
    where: parts.get("where") ?? "",
    search: parts.get("search") ?? "",
    sort: SORTS.find((sort) => sort === parts.get("sort")) ?? "name",
    onlySilent: parts.get("onlySilent") === "true",
    node: parts.get("node"),
    isBranch: parts.get("isBranch") === "true",
    since: integer("since"),
    until: integer("until"),
    last: integer("last"),
    cursor: integer("cursor"),
    mark: integer("mark"),
    charts: parts
      .getAll("chartTopic")
      .slice(0, MOST_CHARTS)
      .map((charted, at) => [charted, fields[at] ?? ""]),
    message: topic === undefined ? null : { seq: Number(seq), time: Number(time), topic },
  };
}

export type Update = (changes: Partial<View>) => void;

export function useView(isInAddressBar: boolean): [View, Update] {
  const [view, setView] = useState(() => (isInAddressBar ? fromHash(location.hash) : INITIAL));
  useEffect(() => {
    if (!isInAddressBar) return;
    const follow = () => setView(fromHash(location.hash));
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
