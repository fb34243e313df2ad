import { useState } from "preact/hooks";
import { fromIso } from "../api";
import { useExplorer } from "../explorer";
import { duration, SECOND } from "../format";
import { Failure, Notice } from "../parts/Notice";
import { VirtualList } from "../parts/VirtualList";
import { useQuery } from "../query";
import { moveCursor } from "../time/range";

/** What the store's alarms have announced. Choosing one goes to its start. */
export function Alarms({ isTopic }: { isTopic: (topic: string) => boolean }) {
  const explorer = useExplorer();
  const { get, info, zone, update } = explorer;
  // A silence raises an alarm without any new message.
  const alarms = useQuery([], `${Math.floor(info.now / SECOND)}`, (signal) => get("alarms", {}, signal));
  const [chosenKey, setChosenKey] = useState<string>();

  if (alarms.error) return <Failure error={alarms.error} />;
  if (!alarms.data) return <Notice title="Loading alarms…" />;
  const { rows } = alarms.data;
  if (rows.length === 0)
    return (
      <Notice title="No alarm has been raised">
        Alarms are set in the service's configuration file, or in Python.
      </Notice>
    );
  return (
    <VirtualList
      role="listbox"
      label="Alarms"
      {...{ rows, chosenKey }}
      keyOf={(row) => row.id}
      chosen={rows.findIndex((row) => row.id === chosenKey)}
      isLoading={false}
      choose={({ id, source, start }) => {
        setChosenKey(id);
        if (isTopic(source)) update({ node: source, isBranch: false });
        moveCursor(explorer, fromIso(start));
      }}
      draw={(row) => (
        <>
          <span class="time">{zone.dateAndClock(fromIso(row.start)).slice(0, 19)}</span>
          {row.state === "active" && <span class="tag danger">active</span>}
          <span class="value" title={row.message}>
            <b>{row.name}</b> {row.source}
          </span>
          <span class="number">{duration(row.duration * SECOND)}</span>
        </>
      )}
    />
  );
}
