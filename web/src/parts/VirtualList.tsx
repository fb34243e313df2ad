import { elementScroll, observeElementOffset, observeElementRect, Virtualizer } from "@tanstack/virtual-core";
import type { ComponentChildren, HTMLAttributes } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const ROW_HEIGHT = 26;

interface Props<Row> {
  role: "tree" | "listbox";
  label: string;
  rows: Row[];
  /** The index of the chosen row, or -1. */
  chosen: number;
  /** The list scrolls to the chosen row when this changes, and stays put when that row only moves. */
  chosenKey: unknown;
  isLoading: boolean;
  choose: (row: Row, event?: MouseEvent) => void;
  keyOf: (row: Row) => string | number;
  draw: (row: Row) => ComponentChildren;
  attributes?: (row: Row) => HTMLAttributes<HTMLDivElement>;
  onKey?: (event: KeyboardEvent) => void;
  onVisible?: (first: number, end: number) => void;
}

/** Draws only the rows in sight. The arrow keys choose. */
export function VirtualList<Row>(props: Props<Row>) {
  const { role, rows, chosen, choose } = props;
  const element = useRef<HTMLDivElement>(null);
  const [, redraw] = useState({});
  const [virtualizer] = useState(
    () =>
      new Virtualizer<HTMLDivElement, HTMLDivElement>({
        count: 0,
        overscan: 6,
        estimateSize: () => ROW_HEIGHT,
        getScrollElement: () => element.current,
        onChange: () => redraw({}),
        scrollToFn: elementScroll,
        observeElementOffset,
        observeElementRect,
      }),
  );
  virtualizer.setOptions({ ...virtualizer.options, count: rows.length });
  const items = virtualizer.getVirtualItems();
  const [first, end] = [items[0]?.index ?? 0, (items.at(-1)?.index ?? -1) + 1];
  useLayoutEffect(() => virtualizer._didMount(), [virtualizer]);
  useLayoutEffect(() => virtualizer._willUpdate());
  useLayoutEffect(() => props.onVisible?.(first, end), [first, end]);
  useLayoutEffect(() => {
    if (chosen >= 0) virtualizer.scrollToIndex(chosen);
  }, [props.chosenKey, chosen >= 0]);

  function onKeyDown(event: KeyboardEvent) {
    const page = Math.floor((element.current?.clientHeight ?? 0) / ROW_HEIGHT);
    const all = rows.length;
    const move = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: all, Home: -all }[
      event.key
    ];
    if (move === undefined) return props.onKey?.(event);
    event.preventDefault();
    const row = rows[Math.max(0, Math.min(all - 1, chosen + move))];
    if (row !== undefined) choose(row);
  }

  const list: HTMLAttributes<HTMLDivElement> = {
    role,
    tabIndex: 0,
    "aria-label": props.label,
    "aria-busy": props.isLoading,
    "aria-activedescendant": chosen >= first && chosen < end ? `${props.label}-${chosen}` : undefined,
    onKeyDown,
  };
  return (
    <div class="list" ref={element} {...list}>
      <div style={{ height: `${virtualizer.getTotalSize()}px` }}>
        {items.map(({ index, start }) => {
          const row = rows[index] as Row;
          const item: HTMLAttributes<HTMLDivElement> = {
            id: `${props.label}-${index}`,
            role: role === "tree" ? "treeitem" : "option",
            "aria-selected": index === chosen,
            style: { top: `${start}px`, height: `${ROW_HEIGHT}px` },
            // On the press, because a live list may have moved by the release.
            onMouseDown: (event) => choose(row, event),
            ...props.attributes?.(row),
          };
          return (
            <div class="row" key={props.keyOf(row)} {...item}>
              {props.draw(row)}
            </div>
          );
        })}
      </div>
    </div>
  );
}
