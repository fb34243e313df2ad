import { useMemo, useRef, useState } from "preact/hooks";
import { asking } from "./api";
import { type DialogName, Dialogs } from "./dialogs/Dialogs";
import { type Explorer, ExplorerContext } from "./explorer";
import { SECOND } from "./format";
import { useKeys } from "./keys";
import { FIRST_LIMIT, Messages } from "./messages/Messages";
import { Tabs } from "./parts/Tabs";
import { Toolbar } from "./Toolbar";
import { Charts } from "./time/Charts";
import { useTimeCommands } from "./time/commands";
import { shownRange } from "./time/range";
import { useRates } from "./time/rates";
import { Timeline } from "./time/Timeline";
import { Tree } from "./tree/Tree";
import { useTopics } from "./tree/topics";

type Props = Pick<Explorer, "host" | "info" | "theme" | "view" | "update"> & {
  epoch: number;
  isAnswering: boolean;
};

const PANES = ["Topics", "Messages", "Charts"] as const;
/** Messages this recent may still be on their way into the store. */
const SETTLING = 10 * SECOND;

/** The panes of one stash. */
export function Workspace({ host, info: reported, epoch, isAnswering, theme, view, update }: Props) {
  const info = { ...reported, is_recording: reported.is_recording && isAnswering };
  const ask = useMemo(() => asking(host, info.stash), [host, info.stash]);
  const filter = view.filter || null;
  const [fixed, live] = [`${epoch}`, `${epoch}:${info.revision}`];
  const topics = useTopics(ask, filter, epoch, live);
  // While its broker is away, the explorer's own recording goes on, as a gap.
  const followsClock = info.is_recording || (info.broker !== null && isAnswering);
  const root = topics.data?.root;
  const recording = root?.topicCount
    ? { since: root.first, until: Math.max(root.last, followsClock ? info.now : root.last) }
    : undefined;
  const range = recording && shownRange(view, recording);
  const revisionAt = (time: number | null) =>
    time !== null && time < info.now - SETTLING ? fixed : `${live}:${recording?.until}`;
  const explorer: Explorer = {
    ...{ host, ask, info, theme, view, update, recording, range },
    selection: {
      filter,
      where: view.where || null,
      node: view.node,
      is_branch: view.isBranch,
      since: view.last !== null && range ? range.since : view.since,
      until: view.until,
      cursor: view.cursor,
    },
    revisions: { fixed, live, cursor: revisionAt(view.cursor), range: revisionAt(view.until) },
  };

  const [pane, setPane] = useState<(typeof PANES)[number]>("Topics");
  const [dialog, setDialog] = useState<DialogName | null>(null);
  const [limit, setLimit] = useState(FIRST_LIMIT);
  const rates = useRates(explorer);
  const commands = useTimeCommands(explorer);
  const element = useRef<HTMLDivElement>(null);
  useKeys(element, host.isWholePage, {
    ...commands,
    help: () => setDialog("help"),
    search() {
      setPane("Topics");
      requestAnimationFrame(() => element.current?.querySelector<HTMLElement>("[type=search]")?.focus());
    },
  });

  return (
    <ExplorerContext.Provider value={explorer}>
      <div class="workspace" data-pane={pane} ref={element} tabIndex={-1}>
        <Toolbar open={setDialog} toEnd={commands.toEnd} />
        <Tabs label="Panes" names={PANES} chosen={pane} choose={setPane} />
        <main>
          <Tree topics={topics} />
          <div class="beside-tree">
            <Charts gaps={rates.data?.gaps ?? []} />
            <Messages limit={limit} setLimit={setLimit} onChart={() => setPane("Charts")} />
          </div>
        </main>
        <Timeline rates={rates} commands={commands} />
        <Dialogs name={dialog} close={() => setDialog(null)} limit={limit} />
      </div>
    </ExplorerContext.Provider>
  );
}
