import { useRef, useState } from "preact/hooks";
import { causeOf } from "../api";
import type { Explorer } from "../explorer";
import { spanOf, WHOLE, zoomed } from "./range";

export type TimeCommands = ReturnType<typeof useTimeCommands>;

/** What the timeline's buttons and the keys do. */
export function useTimeCommands(explorer: Explorer) {
  const { view, update, range, recording } = explorer;
  const [refusal, setRefusal] = useState<{ view: unknown; text: string }>();
  const current = useRef(explorer);
  current.current = explorer;
  // Steps wait for each other, as each starts where the one before it ends.
  const steps = useRef(Promise.resolve());

  async function step(is_forward: boolean) {
    const { ask, view, selection, range } = current.current;
    if (!range) return;
    const from = view.message ?? { time: view.cursor ?? range.until, seq: null };
    const found = await ask("step", { view: selection, time: from.time, seq: from.seq, is_forward }).catch(
      causeOf,
    );
    if (found === null || typeof found === "string") {
      return setRefusal({
        view,
        text: found ?? `No ${is_forward ? "later" : "earlier"} message is selected.`,
      });
    }
    const changes = { cursor: found.time, message: { topic: found.topic, time: found.time, seq: found.seq } };
    current.current = { ...current.current, view: { ...view, ...changes } };
    update(changes);
  }

  function zoom(factor: number) {
    if (!range || !recording) return;
    const { cursor } = view;
    const isInRange = cursor !== null && cursor >= range.since && cursor <= range.until;
    if (cursor === null && view.until === null) {
      const last = Math.ceil(spanOf(range) * factor);
      update(last >= spanOf(recording) ? WHOLE : { ...WHOLE, last });
    } else update(zoomed(range, factor, isInRange ? cursor : range.since + spanOf(range) / 2, recording));
  }

  const queueStep = (isForward: boolean) => () => {
    steps.current = steps.current.then(() => step(isForward));
  };
  return {
    refusal: refusal?.view === view ? refusal.text : undefined,
    stepBack: queueStep(false),
    stepForward: queueStep(true),
    zoomIn: () => zoom(1 / 2),
    zoomOut: () => zoom(2),
    showAll: () => update(WHOLE),
    toEnd: () => update({ cursor: null, message: null, ...(view.until === null ? {} : WHOLE) }),
    toggleMark: () => update({ mark: view.mark === null ? (view.cursor ?? recording?.until ?? null) : null }),
  };
}
