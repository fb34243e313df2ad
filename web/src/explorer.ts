import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Ask, Get, Host, Info, Selection } from "./api";
import type { Theme } from "./theme";
import type { Range } from "./time/range";
import type { Update, View } from "./view";
import type { Zone } from "./zone";

/** What every pane needs. */
export interface Explorer {
  host: Host;
  ask: Ask;
  get: Get;
  info: Info;
  /** Asks for `info` at once. */
  refresh: () => void;
  zone: Zone;
  theme: Theme;
  view: View;
  update: Update;
  /** From the first message to the last, or to now while recording. Undefined until there is a message. */
  recording?: Range;
  /** The part of it that the timeline and the charts show. */
  range?: Range;
  /** What is listed, exported and replayed: the range, up to the cursor. */
  selection: Selection;
  revisions: {
    /** For an answer that new messages cannot change. */
    fixed: string;
    /** For one that they can. */
    live: string;
    /** For one about the state at the cursor. */
    cursor: string;
    /** For one about the range, whose end may follow the clock. */
    range: string;
  };
}

export const ExplorerContext = createContext<Explorer | null>(null);

export function useExplorer(): Explorer {
  const explorer = useContext(ExplorerContext);
  if (!explorer) throw new Error("a pane is outside the explorer");
  return explorer;
}

/** The selection as a query's key. A range that follows the clock stays the same choice. */
export function selectionKey({ selection, view }: Explorer): unknown[] {
  return [{ ...selection, since: view.last ?? selection.since }];
}
