import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { asking, getting } from "./api";
import { type DialogName, Dialogs } from "./dialogs/Dialogs";
import { SendingStatus } from "./dialogs/SendingStatus";
import { type Explorer, ExplorerContext } from "./explorer";
import { duration, SECOND } from "./format";
import { useKeptFocus, useKeys } from "./keys";
import { Messages } from "./messages/Messages";
import { Splitter, share } from "./parts/Splitter";
import { Tabs } from "./parts/Tabs";
import { Toolbar } from "./Toolbar";
import { Charts } from "./time/Charts";
import { useTimeCommands } from "./time/commands";
import { useEpisodes } from "./time/episodes";
import { shownRange } from "./time/range";
import { useRates } from "./time/rates";
import { Timeline } from "./time/Timeline";
import { useActivity } from "./tree/activity";
import { Tree } from "./tree/Tree";
import { useTopics } from "./tree/topics";
import { PANES } from "./view";
import { Zone } from "./zone";

type Props = Pick<Explorer, "host" | "info" | "refresh" | "theme" | "view" | "update"> & {
  epoch: number;
  isAnswering: boolean;
};

/** Messages this recent may still be on their way into the store. */
const SETTLING = 10 * SECOND;

function useWorkspace({ host, info: reported, epoch, refresh, isAnswering, theme, view, update }: Props) {
  const info = { ...reported, is_recording: reported.is_recording && isAnswering };
  const decode = view.decoder ? { [view.decoderTopic]: view.decoder } : null;
  const scope = { stash: info.stash, options: { tz: view.zone, decode, with_archive: view.withArchive } };
  const [ask, get] = [asking(host, scope), getting(host, scope)];
  const zone = useMemo(() => new Zone(view.zone), [view.zone]);
  const filter = view.filter || null;
  const topics = useTopics(ask, filter, `${epoch}:${view.withArchive}`, `${info.revision}`);
  // While its broker is away, the explorer's own recording goes on, as a gap.
  const followsClock = info.is_recording || (info.broker !== null && isAnswering);
  const root = topics.data?.root;
  const recording = root?.topicCount
    ? { since: root.first, until: Math.max(root.last, followsClock ? info.now : root.last) }
    : undefined;
  const range = recording && shownRange(view, recording);
  const since =
    view.last !== null && range
      ? range.since
      : (view.since ?? (view.withArchive ? (recording?.since ?? null) : null));
  const end = view.message ? (view.listEnd ?? view.cursor) : view.cursor;
  // A cursor before the range would leave nothing of it.
  const until = end === null || end < (since ?? -Infinity) ? view.until : Math.min(end, view.until ?? end);

  const earliest = Math.min(since ?? Infinity, view.cursor ?? Infinity);
  const needsArchive = info.has_archive && earliest < (recording?.since ?? -Infinity);
  useEffect(() => {
    if (needsArchive) update({ withArchive: true });
  }, [needsArchive]);

  const fixed = JSON.stringify([epoch, scope]);
  const live = `${fixed}:${info.revision}`;
  const revisionAt = (time: number | null) =>
    time !== null && time < info.now - SETTLING ? fixed : `${live}:${recording?.until}`;
  const explorer: Explorer = {
    ...{ host, ask, get, info, refresh, zone, theme, view, update, recording, range },
    selection: { filter, where: view.where || null, node: view.node, is_branch: view.isBranch, since, until },
    revisions: { fixed, live, cursor: revisionAt(view.cursor), range: revisionAt(view.until) },
  };
  return { explorer, topics };
}

/** The panes of one stash. */
export function Workspace(props: Props) {
  const { explorer, topics } = useWorkspace(props);
  const { host, info, view, update, recording } = explorer;
  const [dialog, setDialog] = useState<DialogName | null>(null);
  const [decoderTopic, setDecoderTopic] = useState("");
  // Judging all topics reads the most, so it waits until the values at the cursor are shown.
  const [valuesAt, setValuesAt] = useState<number | null>();
  const activity = useActivity(
    explorer,
    topics.data,
    valuesAt !== view.cursor && !view.onlySilent && view.sort !== "rate",
  );
  const quietSince = activity.isLoading || info.trouble ? null : (activity.data?.quietSince ?? null);
  const rates = useRates(explorer);
  const episodes = useEpisodes(explorer);
  const commands = useTimeCommands(explorer, episodes.data ?? []);
  const element = useRef<HTMLDivElement>(null);
  useKeptFocus(element);
  useKeys(element, host.isWholePage, {
    ...commands,
    help: () => setDialog("help"),
    search() {
      update({ pane: "Topics" });
      requestAnimationFrame(() => element.current?.querySelector<HTMLElement>("[type=search]")?.focus());
    },
  });

  const hasCharts = view.charts.length > 0;
  return (
    <ExplorerContext.Provider value={explorer}>
      <div class="workspace" data-pane={view.pane} ref={element} tabIndex={-1}>
        <Toolbar
          open={setDialog}
          toEnd={commands.toEnd}
          isQuiet={quietSince !== null || info.trouble !== null}
        />
        {dialog === null && <SendingStatus />}
        <Tabs label="Panes" names={PANES} chosen={view.pane} choose={(pane) => update({ pane })} />
        <main style={share("tree", view.treeShare)}>
          <Tree {...{ topics, activity }} onValuesShown={setValuesAt} />
          <Splitter label="Width of the tree" name="treeShare" />
          <div class="beside-tree" style={share("charts", hasCharts ? view.chartsShare : null)}>
            <Charts gaps={rates.data?.gaps ?? []} />
            {hasCharts && <Splitter label="Height of the charts" name="chartsShare" />}
            <Messages
              failure={topics.error}
              isTopic={(topic) => topics.data?.byTopic.has(topic) ?? false}
              tryDecoder={(topic) => {
                setDecoderTopic(topic);
                setDialog("decoder");
              }}
            />
          </div>
        </main>
        {quietSince !== null && recording && (
          <p class="banner quiet" role="status">
            Nothing at all has arrived {view.filter && "on these topics "}for{" "}
            {duration((view.cursor ?? recording.until) - quietSince)}. The cause may be the broker or the
            link, and not the devices.
          </p>
        )}
        <Timeline {...{ rates, episodes, commands }} />
        <Dialogs name={dialog} close={() => setDialog(null)} decoderTopic={decoderTopic} />
      </div>
    </ExplorerContext.Provider>
  );
}
