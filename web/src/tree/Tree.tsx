import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useExplorer } from "../explorer";
import { counted } from "../format";
import { Failure, Notice } from "../parts/Notice";
import { VirtualList } from "../parts/VirtualList";
import type { Query } from "../query";
import { INITIAL, SORTS, type View } from "../view";
import type { TreeActivity } from "./activity";
import { busiest, countUpwards, depthToOpen, flatten, type TreeRow } from "./rows";
import { TopicRow } from "./TopicRow";
import { MOST_LEVELS, type Topics } from "./topics";
import { useLastValues, useSearch } from "./values";

const HEADINGS = {
  name: ["Topic and last value", "Sort by name"],
  rate: ["Rate", "List the busiest topics at the cursor"],
  age: ["Age", "Sort by the newest message"],
};
const MOST_FOLDS = 200;

type Folds = Pick<View, "opened" | "closed">;

function withFold({ opened, closed }: Folds, path: string, isOpen: boolean): Folds {
  const change = (paths: string[], isAmong: boolean) =>
    [...paths.filter((other) => other !== path), ...(isAmong ? [path] : [])].slice(-MOST_FOLDS);
  return { opened: change(opened, isOpen), closed: change(closed, !isOpen) };
}

/** Which branches are open: as many levels as fit, and then what the user chose. A search has folds of its own. */
function useOpenBranches(topics: Topics | undefined, narrowing: string) {
  const { view, update } = useExplorer();
  const depth = useRef(0);
  const [inSearch, setInSearch] = useState<Folds & { narrowing: string }>();
  const { opened, closed } = narrowing ? (inSearch?.narrowing === narrowing ? inSearch : INITIAL) : view;
  // The depth stands still once the user is at work, however many topics arrive.
  const isSettled = depth.current > 0 && (opened.length + closed.length > 0 || view.node !== null);
  depth.current = useMemo(() => (topics && !isSettled ? depthToOpen(topics.root) : depth.current), [topics]);
  useLayoutEffect(() => {
    const levels = view.node?.split("/", MOST_LEVELS).slice(0, -1) ?? [];
    const above = levels.map((_, at) => levels.slice(0, at + 1).join("/"));
    const { opened, closed } = above.reduce<Folds>((folds, path) => withFold(folds, path, true), view);
    update({ opened, closed });
  }, [view.node]);
  return {
    revision: [[...opened].sort().join(), closed.join(), depth.current],
    isOpen: (path: string, level: number) =>
      !closed.includes(path) && (narrowing !== "" || level < depth.current || opened.includes(path)),
    toggle({ node, isOpen }: TreeRow) {
      const folds = withFold({ opened, closed }, node.path, !isOpen);
      if (narrowing) setInSearch({ ...folds, narrowing });
      else update(folds);
    },
  };
}

interface Props {
  topics: Query<Topics>;
  activity: Query<TreeActivity>;
  onValuesShown: (cursor: number | null) => void;
}

export function Tree({ topics, activity, onValuesShown }: Props) {
  const explorer = useExplorer();
  const { info, view, update, recording } = explorer;
  const { data } = topics;
  const [[first, end], setInSight] = useState([0, 0]);
  const search = useSearch(explorer, data);
  const found = useMemo(() => {
    if (!view.onlySilent) return search.data && new Set(search.data);
    const own = activity.data?.own;
    return new Set([...(search.data ?? own?.keys() ?? [])].filter((node) => own?.get(node)?.silentCount));
  }, [search.data, view.onlySilent && (activity.data ?? true)]);
  const matches = useMemo(() => found && countUpwards(found), [found]);
  const branches = useOpenBranches(data, found ? `${view.onlySilent}:${view.search}` : "");
  const order = view.sort === "name" ? undefined : activity.data;
  const rows = useMemo(() => {
    if (!data) return [];
    if (view.sort === "rate") return busiest(data.byTopic.values(), found, order);
    return flatten(data.root, order, matches, (node, depth) => branches.isOpen(node.path, depth));
  }, [data, view.sort, order, matches, ...branches.revision]);
  const values = useLastValues(
    explorer,
    rows.slice(first, end).map((row) => row.node),
  );
  useEffect(() => {
    if (end > 0 && !values.isLoading) onValuesShown(view.cursor);
  });

  const chosen = useMemo(() => rows.findIndex((row) => row.node.path === view.node), [rows, view.node]);
  const choose = ({ node }: TreeRow, event?: Event) => {
    const isOnBranch = event?.target instanceof Element && event.target.matches(".branch");
    update({ node: node.path, isBranch: !node.own || isOnBranch, message: null });
  };

  function onKey({ key }: KeyboardEvent) {
    const row = rows[chosen];
    if (!row) return;
    if (key === "Escape") update({ node: null, isBranch: false, message: null });
    else if (key === "#" && row.canOpen) update({ isBranch: !row.node.own || !view.isBranch, message: null });
    else if (row.canOpen && (key === "Enter" || key === (row.isOpen ? "ArrowLeft" : "ArrowRight")))
      branches.toggle(row);
    else if (key === "ArrowRight" && row.isOpen) choose(rows[chosen + 1] ?? row);
    else if (key === "ArrowLeft") choose(row.parent ?? row);
  }

  const failure = topics.error ?? values.error ?? activity.error ?? search.error;
  function whyEmpty() {
    if (failure) return null;
    if (topics.isLoading || search.isLoading || (view.onlySilent && activity.isLoading))
      return <Notice title="Loading topics…" />;
    if (recording && search.data) return <Notice title="No topic matches">Search for other words.</Notice>;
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
  const silentTotal = (data && activity.data?.branches.get(data.root)?.silentCount) ?? 0;
  return (
    <section class="tree" aria-label="Topic tree" data-counting={activity.isLoading}>
      <div class="bar">
        <input
          type="search"
          aria-label="Search topics"
          placeholder={total ? `Search ${counted(total, "topic")} and their values` : "Search topics"}
          value={view.search}
          onInput={(event) => update({ search: event.currentTarget.value })}
        />
        <button
          type="button"
          aria-pressed={view.onlySilent}
          title="Show only topics that are overdue, judged by their own rhythm"
          onClick={() => update({ onlySilent: !view.onlySilent })}
        >
          {activity.data ? `${silentTotal.toLocaleString("en")} silent` : "Silent"}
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
      {failure && <Failure error={failure} />}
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
            "aria-expanded": row.canOpen ? row.isOpen : undefined,
            onClick: (event) => {
              const isOnTwisty = (event.target as Element).closest(".twisty");
              if (!isOnTwisty && row.canOpen && !row.isOpen) branches.toggle(row);
            },
          })}
          draw={(row) => (
            <TopicRow
              row={row}
              last={values.lastOf(row.node.path)}
              activity={activity.data}
              foundCount={matches?.get(row.node)}
              toggle={() => branches.toggle(row)}
            />
          )}
        />
      )}
    </section>
  );
}
