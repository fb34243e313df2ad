import { useMemo, useState } from "preact/hooks";
import { type Details, messageId, messageKey, type OutlineLine } from "../api";
import { useExplorer } from "../explorer";
import { Icon } from "../parts/Icon";
import { Failure, Notice } from "../parts/Notice";
import { VirtualList } from "../parts/VirtualList";
import { useQuery } from "../query";
import { fromBase64 } from "./bytes";
import { protobufOutline } from "./protobuf";

/** A longer payload starts with only its first level open. */
const MOST_LINES_OPEN = 200;
const MOST_PROTOBUF_BYTES = 4 << 20;

interface Row {
  /** The names down to it, so that a fold outlasts the message. */
  path: string;
  at: number;
  line: OutlineLine;
  canOpen: boolean;
  isOpen: boolean;
}

/** The places of the lines that have `text`, of those around them, and of those within them. */
function matching(lines: OutlineLine[], text: string): Set<number> {
  const [found, around] = [new Set<number>(), [] as number[]];
  let withinDepth = Infinity;
  lines.forEach(([depth, name, value], at) => {
    around.splice(depth, Infinity, at);
    if (depth <= withinDepth)
      withinDepth = `${name}: ${value}`.toLowerCase().includes(text) ? depth : Infinity;
    if (withinDepth <= depth) for (const place of around) found.add(place);
  });
  return found;
}

function rowsOf(lines: OutlineLine[], search: string, toggled: Set<string>): Row[] {
  const found = search ? matching(lines, search) : undefined;
  const [rows, paths] = [[] as Row[], [] as string[]];
  let closedDepth = Infinity;
  lines.forEach((line, at) => {
    const [depth, name] = line;
    if (depth > closedDepth || found?.has(at) === false) return;
    const path = `${paths[depth - 1] ?? search}\0${name}`;
    paths[depth] = path;
    const canOpen = (lines[at + 1]?.[0] ?? 0) > depth;
    const startsOpen = depth === 0 || found !== undefined || lines.length <= MOST_LINES_OPEN;
    const isOpen = canOpen && startsOpen !== toggled.has(path);
    closedDepth = isOpen ? Infinity : depth;
    rows.push({ path, at, line, canOpen, isOpen });
  });
  return rows;
}

/** A payload's whole value as a tree that folds. */
export function Outline({ details }: { details: Details }) {
  const { ask, revisions } = useExplorer();
  const outline = useQuery([messageId(details)], revisions.fixed, async (signal) => {
    const decoded = await ask("outline", messageKey(details), signal);
    if (decoded || details.bytes > MOST_PROTOBUF_BYTES) return { lines: decoded, isGuess: false };
    const payload = await ask("payload", { ...messageKey(details), most: null }, signal);
    return { lines: protobufOutline(fromBase64(payload)), isGuess: true };
  });
  const [search, setSearch] = useState("");
  const [toggled, setToggled] = useState(new Set<string>());
  const [chosen, setChosen] = useState(-1);
  const lines = outline.data?.lines;
  const rows = useMemo(
    () => rowsOf(lines ?? [], search.trim().toLowerCase(), toggled),
    [lines, search, toggled],
  );

  function toggle(row?: Row) {
    const paths = new Set(toggled);
    if (row?.canOpen && !paths.delete(row.path)) paths.add(row.path);
    setToggled(paths);
  }

  if (outline.error) return <Failure error={outline.error} />;
  if (!outline.data) return <Notice title="Loading…" />;
  if (!lines)
    return <Notice title="This payload does not decode">Try a decoder, or look at Text and Hex.</Notice>;
  return (
    <>
      <div class="bar">
        <input
          type="search"
          aria-label="Search the payload"
          placeholder="Search names and values"
          value={search}
          onInput={(event) => setSearch(event.currentTarget.value)}
        />
      </div>
      {outline.data.isGuess && (
        <p class="summary">It may be protobuf. Without its schema, the fields have only numbers.</p>
      )}
      {rows.length === 0 ? (
        <Notice title="Nothing matches" />
      ) : (
        <VirtualList
          role="tree"
          label="Payload"
          {...{ rows, chosen }}
          chosenKey={chosen}
          isLoading={outline.isLoading}
          keyOf={(row) => row.at}
          choose={(row) => setChosen(rows.indexOf(row))}
          onKey={({ key }) => {
            if (key === "Enter" || key === (rows[chosen]?.isOpen ? "ArrowLeft" : "ArrowRight"))
              toggle(rows[chosen]);
          }}
          attributes={(row) => ({
            "aria-level": row.line[0] + 1,
            "aria-expanded": row.canOpen ? row.isOpen : undefined,
            onClick: () => toggle(row),
          })}
          draw={({ line: [depth, name, text], canOpen }) => (
            <>
              <span class="twisty" style={{ marginLeft: `${depth * 14}px` }}>
                {canOpen && <Icon name="chevron" />}
              </span>
              {depth > 0 && <span class="key">{name}</span>}
              <span class={canOpen ? "value faint" : "value"} title={text}>
                {text}
              </span>
            </>
          )}
        />
      )}
    </>
  );
}
