import type { TargetedKeyboardEvent, TargetedPointerEvent } from "preact";
import { useExplorer } from "../explorer";

const [LEAST, MOST, STEP] = [10, 90, 5];

/** The style that hands a pane's size to the style sheet. */
export const share = (pane: string, percent: number | null) => ({
  [`--${pane}`]: percent === null ? "" : `${percent}%`,
});

/** How far across its parent a point is, in percent and in the direction of the panes. */
function percentAt(splitter: HTMLElement, x: number, y: number): number {
  const parent = splitter.parentElement as HTMLElement;
  const { left, top, width, height } = parent.getBoundingClientRect();
  return 100 * (getComputedStyle(parent).flexDirection === "row" ? (x - left) / width : (y - top) / height);
}

/** Resizes the pane before it, by dragging or by the arrow keys. */
export function Splitter({
  label,
  name,
}: {
  label: string;
  name: "treeShare" | "chartsShare" | "listShare";
}) {
  const { view, update } = useExplorer();
  const resize = (percent: number) =>
    update({ [name]: Math.round(Math.max(LEAST, Math.min(MOST, percent))) });

  function onKeyDown(event: TargetedKeyboardEvent<HTMLElement>) {
    const step = { ArrowLeft: -STEP, ArrowUp: -STEP, ArrowRight: STEP, ArrowDown: STEP }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    const { x, y } = event.currentTarget.getBoundingClientRect();
    resize(percentAt(event.currentTarget, x, y) + step);
  }

  function onPointerMove({ currentTarget, pointerId, clientX, clientY }: TargetedPointerEvent<HTMLElement>) {
    if (currentTarget.hasPointerCapture(pointerId)) resize(percentAt(currentTarget, clientX, clientY));
  }

  return (
    <hr
      class="splitter"
      tabIndex={0}
      aria-label={label}
      aria-valuenow={view[name] ?? undefined}
      onPointerDown={(event) => {
        event.preventDefault();
        event.currentTarget.setPointerCapture(event.pointerId);
      }}
      {...{ onPointerMove, onKeyDown }}
    />
  );
}
