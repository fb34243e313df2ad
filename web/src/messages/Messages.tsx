import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Message } from "../api";
import { selectionKey, useExplorer } from "../explorer";
import { clock, compact, counted, dateAndClock } from "../format";
import { Icon } from "../parts/Icon";
import { Failure, Notice } from "../parts/Notice";
import { Tabs } from "../parts/Tabs";
import { VirtualList } from "../parts/VirtualList";
import { useQuery } from "../query";
import { Changes } from "./Changes";
import { MessageDetails } from "./MessageDetails";

export const FIRST_LIMIT = 100;
const MOST_LISTED = 6400;
const TABS = ["Messages", "Changes"] as const;

interface Props {
  limit: number;
  setLimit: (limit: number) => void;
  onChart: () => void;
}

export function Messages({ limit, setLimit, onChart }: Props) {
  const explorer = useExplorer();
  const { ask, view, update, selection, recording, revisions } = explorer;
  const [tab, setTab] = useState<(typeof TABS)[number]>("Messages");
  useLayoutEffect(() => setTab(view.mark === null ? "Messages" : "Changes"), [view.mark]);
  const key = selectionKey(explorer);
  useLayoutEffect(() => setLimit(FIRST_LIMIT), [JSON.stringify(key)]);

  // A chosen message holds the list still.
  const revision = view.message ? revisions.fixed : view.cursor === null ? revisions.live : revisions.cursor;
  const [newestAtPause, setNewestAtPause] = useState<number | null>(null);
  const cursor = view.cursor ?? (view.message && newestAtPause);
  const listed = useQuery(recording ? [key, limit] : null, revision, (signal) =>
    ask("newest", { view: { ...selection, cursor }, limit }, signal),
  );
  const rows = listed.data ?? [];
  const choose = ({ topic, time, seq }: Message) => {
    if (!view.message) setNewestAtPause(rows[0]?.time ?? null);
    update({ message: { topic, time, seq } });
  };
  // Among all topics the newest changes too fast to be read. An outdated list has no say.
  const newest = useRef<Message | undefined>(undefined);
  if (view.node === null || !listed.isLoading) newest.current = view.node === null ? undefined : rows[0];
  const prefix = view.node === null ? "" : `${view.node}/`;
  const isOneTopic = view.node !== null && !view.isBranch;

  function list() {
    if (listed.error)
      return (
        <>
          <Failure error={listed.error} />
          {view.where && <p class="summary">A condition looks like: celsius &gt; 80 and state = 'RUN'</p>}
        </>
      );
    if (rows.length === 0) {
      if (listed.isLoading) return <Notice title="Loading messages…" />;
      const advice = view.where
        ? "Loosen the condition, or widen the range."
        : "Widen the range, or move the cursor.";
      return <Notice title="No messages">{recording && advice}</Notice>;
    }
    return (
      <VirtualList
        role="listbox"
        label="Messages"
        {...{ rows, choose }}
        chosen={rows.findIndex((row) => row.seq === view.message?.seq)}
        chosenKey={view.message?.seq}
        isLoading={listed.isLoading}
        keyOf={(row) => row.seq}
        onKey={(event) => event.key === "Escape" && update({ message: null })}
        onVisible={(_, end) => end >= limit && setLimit(Math.min(MOST_LISTED, 4 * limit))}
        draw={(row) => (
          <>
            <span class="time" title={dateAndClock(row.time)}>
              {clock(row.time)}
            </span>
            {!isOneTopic && (
              <span class="name" title={row.topic}>
                <bdi>{row.topic.startsWith(prefix) ? row.topic.slice(prefix.length) : row.topic}</bdi>
              </span>
            )}
            {row.is_denied && <span class="tag danger">denied</span>}
            {row.is_retained && <span class="tag">retained</span>}
            <span class="value">{compact(row.value) || <i>empty</i>}</span>
          </>
        )}
      />
    );
  }

  return (
    <div class="messages">
      <section aria-label="Message list">
        <div class="bar">
          <Tabs label="Lists" names={TABS} chosen={tab} choose={setTab} />
          {tab === "Messages" && view.node !== null && (
            <button
              type="button"
              class="chip"
              title="List all topics again"
              onClick={() => update({ node: null, isBranch: false, message: null })}
            >
              <span>
                <bdi>{view.isBranch ? `${prefix}#` : view.node}</bdi>
              </span>
              <Icon name="close" />
            </button>
          )}
          {tab === "Messages" && rows.length > 0 && (
            <span
              class="faint count"
              title={rows.length < MOST_LISTED ? "" : "Move the cursor back for earlier ones"}
            >
              {rows.length < limit ? counted(rows.length, "message") : `newest ${limit.toLocaleString("en")}`}
            </span>
          )}
        </div>
        {tab === "Messages" ? list() : <Changes />}
      </section>
      <MessageDetails message={view.message ?? newest.current} onChart={onChart} />
    </div>
  );
}
