import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Message, messageId, messageKey } from "../api";
import { selectionKey, useExplorer } from "../explorer";
import { compact, counted } from "../format";
import { Icon } from "../parts/Icon";
import { Failure, Notice } from "../parts/Notice";
import { Splitter, share } from "../parts/Splitter";
import { Tabs } from "../parts/Tabs";
import { VirtualList } from "../parts/VirtualList";
import { useQuery } from "../query";
import { LIST_TABS } from "../view";
import { Alarms } from "./Alarms";
import { Changes } from "./Changes";
import { MessageDetails } from "./MessageDetails";

const FIRST_LIMIT = 100;
const MOST_LISTED = 6400;
const BARE_WORD = /(=|<>|\blike\s)\s*"?(?!true\b|false\b|null\b)([\p{L}_][\p{L}\w-]*)"?(?![\w(])/giu;

function whereHint(where: string): string {
  const quoted = where.replace(BARE_WORD, (_, sign: string, word: string) => `${sign.trim()} '${word}'`);
  return quoted === where
    ? "A condition looks like: celsius > 80 and state = 'RUN'"
    : `Text goes in single quotes: ${quoted}`;
}

interface Props {
  /** Why not even the topics are known. */
  failure?: string;
  isTopic: (topic: string) => boolean;
  tryDecoder: (topic: string) => void;
}

export function Messages({ failure, isTopic, tryDecoder }: Props) {
  const explorer = useExplorer();
  const { ask, info, zone, view, update, selection, recording, revisions } = explorer;
  const [limit, setLimit] = useState(FIRST_LIMIT);
  const key = selectionKey(explorer);
  useLayoutEffect(() => {
    if (!view.message) setLimit(FIRST_LIMIT);
  }, [JSON.stringify(key)]);

  const revision = selection.until === null ? revisions.live : revisions.cursor;
  const listed = useQuery(recording ? [key, limit] : null, revision, (signal) =>
    ask("newest", { view: selection, limit }, signal),
  );
  const rows = listed.data ?? [];
  const isCut = rows.length >= limit;
  const total = useQuery(
    isCut ? key : null,
    revision,
    (signal) => ask("count", { view: selection }, signal),
    listed.isLoading,
  );
  const choose = (message: Message) => {
    const listEnd = view.message ? view.listEnd : (selection.until ?? recording?.until ?? null);
    update({ message: messageKey(message), cursor: message.time, listEnd });
  };
  // Among all topics the newest changes too fast to be read. An outdated list has no say.
  const newest = useRef<Message | undefined>(undefined);
  if (view.node === null || !listed.isLoading) newest.current = view.node === null ? undefined : rows[0];
  const prefix = view.node === null ? "" : `${view.node}/`;
  const isOneTopic = view.node !== null && !view.isBranch;
  const chosenKey = view.message && messageId(view.message);
  const ends = [rows[0]?.time, rows.at(-1)?.time, view.cursor ?? recording?.until].filter(
    (time) => time !== undefined,
  );

  function list() {
    if (failure) return <Notice title="The messages are not known" />;
    if (listed.error) {
      return (
        <>
          <Failure error={listed.error} />
          {view.where && <p class="summary">{whereHint(view.where)}</p>}
        </>
      );
    }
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
        {...{ rows, choose, chosenKey }}
        chosen={chosenKey === null ? -1 : rows.findIndex((row) => messageId(row) === chosenKey)}
        isLoading={listed.isLoading}
        keyOf={messageId}
        onKey={(event) => event.key === "Escape" && update({ message: null })}
        onVisible={(_, end) => end >= limit && setLimit(Math.min(MOST_LISTED, 4 * limit))}
        draw={(row) => (
          <>
            <span class="time" title={zone.dateAndClock(row.time)}>
              {zone.brief(row.time, ends)}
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

  const tabs = LIST_TABS.filter((name) => name !== "Alarms" || info.is_store);
  const tab = tabs.includes(view.listTab) ? view.listTab : "Messages";
  const count = isCut ? (total.isLoading ? undefined : total.data) : rows.length;
  return (
    <div class="messages" style={share("list", view.listShare)}>
      <section aria-label="Message list">
        <div class="bar">
          <Tabs label="Lists" names={tabs} chosen={tab} choose={(listTab) => update({ listTab })} />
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
              title={
                total.error ?? (rows.length < MOST_LISTED ? "" : "Move the cursor back for earlier ones")
              }
            >
              {count === undefined ? `newest ${limit.toLocaleString("en")}` : counted(count, "message")}
            </span>
          )}
        </div>
        {tab === "Messages" ? list() : tab === "Changes" ? <Changes /> : <Alarms isTopic={isTopic} />}
      </section>
      <Splitter label="Size of the list" name="listShare" />
      <MessageDetails message={view.message ?? newest.current} tryDecoder={tryDecoder} />
    </div>
  );
}
