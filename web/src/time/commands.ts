import { useRef, useState } from "preact/hooks";
import { causeOf, messageKey } from "../api";
import type { Explorer } from "../explorer";
import { duration } from "../format";
import type { Episode } from "./episodes";
import { moveCursor, spanOf, WHOLE, zoomed } from "./range";

export type TimeCommands = ReturnType<typeof useTimeCommands>;

/** What the timeline's buttons and the keys do. */
export function useTimeCommands(explorer: Explorer, episodes: Episode[]) {
  const { view, update, range, recording } = explorer;
  // It stands while the cursor does.
  const [remark, setRemark] = useState<{ cursor: number | null; text: string }>();
  const current = useRef(explorer);
  current.current = explorer;
  // Steps wait for each other, as each starts where the one before it ends.
  const steps = useRef(Promise.resolve());

  async function step(is_forward: boolean) {
    const { ask, view, selection, range } = current.current;
    if (!range) return;
    const start = view.message;
    const time = start?.time ?? Math.max(range.since - 1, Math.min(view.cursor ?? range.until, range.until));
    const given = { view: { ...selection, until: view.until }, time, start, is_forward };
    const found = await ask("step", given).catch(causeOf);
    if (found === null || typeof found === "string") {
      const text = found ?? `No ${is_forward ? "later" : "earlier"} message is selected.`;
      return setRemark({ cursor: view.cursor, text });
    }
    const changes = { cursor: found.time, listEnd: found.time, message: messageKey(found) };
    current.current = { ...current.current, view: { ...view, ...changes } };
    update(changes);
  }

  function toEpisode(isForward: boolean) {
    // Without a cursor, the next is the first.
    const from = view.cursor ?? (isForward ? -Infinity : Infinity);
    const found = isForward
      ? episodes.find(({ since }) => since > from)
      : episodes.findLast(({ since }) => since < from);
    if (!found)
      return setRemark({
        cursor: view.cursor,
        text: `No ${isForward ? "later" : "earlier"} episode is in this range.`,
      });
    setRemark({ cursor: found.since, text: `${found.topic}, for ${duration(spanOf(found))}` });
    moveCursor(explorer, found.since);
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
    remark: remark?.cursor === view.cursor ? remark.text : undefined,
    episodeBack: () => toEpisode(false),
    episodeForward: () => toEpisode(true),
    stepBack: queueStep(false),
    stepForward: queueStep(true),
    zoomIn: () => zoom(1 / 2),
    zoomOut: () => zoom(2),
    showAll: () => update(WHOLE),
    toEnd: () => update({ cursor: null, message: null, ...(view.until === null ? {} : WHOLE) }),
    toggleMark: () =>
      update(
        view.mark === null
          ? { mark: view.cursor ?? recording?.until ?? null, listTab: "Changes" }
          : { mark: null, listTab: "Messages" },
      ),
  };
}
