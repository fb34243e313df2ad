import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { useExplorer } from "../explorer";
import { counted } from "../format";
import { Failure, Notice } from "../parts/Notice";
import { VirtualList } from "../parts/VirtualList";
import type { Query } from "../query";
import { SORTS } from "../view";
import { countUpwards, depthToOpen, flatten, type TreeRow } from "./rows";
import { TopicRow } from "./TopicRow";
import type { Topics } from "./topics";
import { useLastValues, useSilent } from "./values";

const HEADINGS = {
  name: ["Topic and last value", "Sort by name"],
  rate: ["Rate", "Sort by the mean rate over the recording"],
  age: ["Age", "Sort by the newest message"],
};

/** Which branches are open: as many levels as fit, the way to the chosen row, and then what the user chose. */
function useOpenBranches(topics: Topics | undefined, narrowing: string, chosen: string | null) {
  const depth = useRef(0);
  const [toggled, setToggled] = useState({ narrowing, paths: new Map<string, boolean>() });
  const paths = toggled.narrowing === narrowing ? toggled.paths : undefined;
  // The depth stands still once the user is at work, however many topics arrive.
  const isSettled = depth.current > 0 && (toggled.paths.size > 0 || chosen !== null);
  depth.current = useMemo(() => (topics && !isSettled ? depthToOpen(topics.root) : depth.current), [topics]);
  const opened = useRef(new Set<string>()).current;
  useMemo(() => {
    for (let end = chosen?.indexOf("/") ?? -1; chosen && end >= 0; end = chosen.indexOf("/", end + 1)) {
      opened.add(chosen.slice(0, end));
      paths?.delete(chosen.slice(0, end));
    }
  }, [chosen]);
  return {
    revision: [toggled, depth.current, chosen],
    isOpen: (path: string, level: number) =>
      paths?.get(path) ?? (narrowing !== "" || level < depth.current || opened.has(path)),
    toggle: (row: TreeRow) =>
      setToggled({ narrowing, paths: new Map(paths).set(row.node.path, !row.isOpen) }),
  };
}

export function Tree({ topics }: { topics: Query<Topics> }) {
  const explorer = useExplorer();
  const { info, view, update, recording } = explorer;
  const { data } = topics;
  const [[first, end], setInSight] = useState([0, 0]);
  // Finding all silent topics reads the most, so it waits until the values at the cursor are shown.
  const [valuesAt, setValuesAt] = useState<number | null>();
  const silent = useSilent(explorer, null, valuesAt !== view.cursor && !view.onlySilent);
  const silentCounts = useMemo(
    () => countUpwards([...(silent.data?.keys() ?? [])].map((topic) => data?.byTopic.get(topic))),
    [silent.data, data],
  );
  const search = view.search.trim().toLowerCase();
  const matches = useMemo(() => {
    if (!data || !(search || view.onlySilent)) return undefined;
    const words = search.split(/\s+/);
    const among = [...((view.onlySilent ? silent.data : data.byTopic)?.keys() ?? [])];
    const found = among.filter((topic) => words.every((word) => topic.toLowerCase().includes(word)));
    return countUpwards(found.map((topic) => data.byTopic.get(topic)));
  }, [data, search, view.onlySilent && silent.data]);
  const branches = useOpenBranches(data, matches ? `${view.onlySilent}:${search}` : "", view.node);
  const rows = useMemo(
    () =>
      data ? flatten(data.root, view.sort, matches, (node, depth) => branches.isOpen(node.path, depth)) : [],
    [data, view.sort, matches, ...branches.revision],
  );
  const values = useLastValues(
    explorer,
    rows.slice(first, end).map((row) => row.node),
  );
  const silentInSight = useSilent(explorer, values.topics, values.isLoading);
  useEffect(() => {
    if (end > 0 && !values.isLoading) setValuesAt(view.cursor);
  });

  const chosen = useMemo(() => rows.findIndex((row) => row.node.path === view.node), [rows, view.node]);
  const choose = ({ node }: TreeRow) =>
    update({ node: node.path, isBranch: node.children.length > 0, message: null });

  function onKey({ key }: KeyboardEvent) {
    const row = rows[chosen];
    if (!row) return;
    const canOpen = row.node.children.length > 0 && !row.isOpen;
    if (key === "Escape") update({ node: null, isBranch: false, message: null });
    else if (key === "Enter" || (key === "ArrowRight" && canOpen) || (key === "ArrowLeft" && row.isOpen)) {
      branches.toggle(row);
    } else if (key === "ArrowRight" && row.isOpen) choose(rows[chosen + 1] ?? row);
    else if (key === "ArrowLeft") choose(row.parent ?? row);
  }

  function whyEmpty() {
    if (topics.error) return <Failure error={topics.error} />;
    if (topics.isLoading || (view.onlySilent && silent.isLoading)) return <Notice title="Loading topics…" />;
    if (recording && search) return <Notice title="No topic matches">Search for other words.</Notice>;
    if (recording) return <Notice title="No topic is silent">All were on time at this moment.</Notice>;
    if (view.filter) {
      return (
        <Notice title="No topic matches the filter">
          Use + for one level, and # at the end for all below.
        </Notice>
      );
    }
    return info.is_recording ? (
      <Notice title="Waiting for messages">
        If none come, the broker may only allow narrower topics than #.
      </Notice>
    ) : (
      <Notice title="This stash is empty">Record or import messages, and they will show here.</Notice>
    );
  }

  const total = data?.root.topicCount ?? 0;
  const silentTotal = (data && silentCounts.get(data.root)) ?? 0;
  return (
    <section class="tree" aria-label="Topic tree" data-counting={silent.isLoading}>
      <div class="bar">
        <input
          type="search"
          aria-label="Search topics"
          placeholder={total ? `Search ${counted(total, "topic")}` : "Search topics"}
          value={view.search}
          onInput={(event) => update({ search: event.currentTarget.value })}
        />
        <button
          type="button"
          aria-pressed={view.onlySilent}
          title={silent.error ?? "Show only topics that are overdue, judged by their own rhythm"}
          onClick={() => update({ onlySilent: !view.onlySilent })}
        >
          {silent.data ? `${silentTotal.toLocaleString("en")} silent` : "Silent"}
        </button>
      </div>
      <div class="headings">
        {SORTS.map((sort) => (
          <button
            type="button"
            key={sort}
            title={HEADINGS[sort][1]}
            aria-pressed={view.sort === sort}
            onClick={() => update({ sort })}
          >
            {HEADINGS[sort][0]}
          </button>
        ))}
      </div>
      {values.error && !topics.error && <Failure error={values.error} />}
      {rows.length === 0 ? (
        whyEmpty()
      ) : (
        <VirtualList
          role="tree"
          label="Topics"
          {...{ rows, chosen, choose, onKey }}
          chosenKey={view.node}
          isLoading={topics.isLoading || values.isLoading}
          keyOf={(row) => row.node.path}
          onVisible={(...span) => setInSight(span)}
          attributes={(row) => ({
            "aria-level": row.depth + 1,
            "aria-expanded": row.node.children.length > 0 ? row.isOpen : undefined,
            onClick: (event) => {
              const isOnTwisty = (event.target as Element).closest(".twisty");
              if (!isOnTwisty && !row.isOpen) branches.toggle(row);
            },
          })}
          draw={(row) => (
            <TopicRow
              row={row}
              last={values.lastOf(row.node.path)}
              moment={view.cursor ?? recording?.until ?? 0}
              perSecond={row.node.perSecond(data?.root.last ?? 0)}
              foundCount={matches?.get(row.node)}
              silentCount={
                row.node.children.length > 0
                  ? (silentCounts.get(row.node) ?? 0)
                  : Number(silentInSight.data?.has(row.node.path) ?? 0)
              }
              usualInterval={silentInSight.data?.get(row.node.path)}
              toggle={() => branches.toggle(row)}
            />
          )}
        />
      )}
    </section>
  );
}
