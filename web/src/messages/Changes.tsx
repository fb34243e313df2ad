import { useState } from "preact/hooks";
import type { Change } from "../api";
import { useExplorer } from "../explorer";
import { counted } from "../format";
import { Failure, Notice } from "../parts/Notice";
import { VirtualList } from "../parts/VirtualList";
import { useQuery } from "../query";

const keyOf = ([topic, field]: Change) => JSON.stringify([topic, field]);

/** The fields that differ between the mark and the cursor. */
export function Changes() {
  const { ask, zone, view, update, selection, revisions } = useExplorer();
  const { mark, cursor } = view;
  const { filter } = selection;
  const before = Math.min(mark ?? 0, cursor ?? Infinity);
  const after = cursor === null ? null : Math.max(mark ?? 0, cursor);
  const changes = useQuery(mark === null ? null : [filter, before, after], revisions.cursor, (signal) =>
    ask("changes", { filter, before, after }, signal),
  );
  const [chosenKey, setChosenKey] = useState<string>();

  if (mark === null) return <Notice title="Compare two moments">Press Compare, then move the cursor.</Notice>;
  if (changes.error) return <Failure error={changes.error} />;
  if (!changes.data) return <Notice title="Comparing…" />;
  const { count, rows } = changes.data;
  if (count === 0) return <Notice title="Nothing has changed">Move the cursor away from the mark.</Notice>;
  const shown = (time: number) =>
    after === null ? zone.dateAndClock(time) : zone.brief(time, [before, after]);
  return (
    <>
      <p class="summary">
        {counted(count, "field")} changed from {shown(before)} to {after === null ? "the end" : shown(after)}.
        {count > rows.length &&
          ` These are the first ${rows.length.toLocaleString("en")}; a topic filter narrows them.`}
      </p>
      <VirtualList
        role="listbox"
        label="Changes"
        {...{ rows, keyOf, chosenKey }}
        chosen={rows.findIndex((row) => keyOf(row) === chosenKey)}
        isLoading={changes.isLoading}
        choose={(row) => {
          setChosenKey(keyOf(row));
          update({ node: row[0], isBranch: false, message: null });
        }}
        draw={([topic, field, earlier, later]) => (
          <>
            <span class="name" title={topic}>
              <bdi>{topic}</bdi>
            </span>
            <span class="changed-field" title={field}>
              {field}
            </span>
            <span class="value" title={`${earlier ?? "none"} → ${later ?? "none"}`}>
              {earlier ?? <i>none</i>} → <b>{later ?? <i>none</i>}</b>
              {earlier === later && <i> in its type, or beyond what is shown</i>}
            </span>
          </>
        )}
      />
    </>
  );
}
