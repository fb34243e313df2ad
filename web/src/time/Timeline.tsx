import { useMemo, useRef } from "preact/hooks";
import type { Rates } from "../api";
import { useExplorer } from "../explorer";
import { counted, DAY, duration, HOUR, MILLISECOND, MINUTE, rate } from "../format";
import { IconButton } from "../parts/Icon";
import { Failure } from "../parts/Notice";
import type { Query } from "../query";
import type { TimeCommands } from "./commands";
import { type Episode, MOST_EPISODES } from "./episodes";
import { fixedRange, moveCursor, type Range, spanOf, WHOLE } from "./range";
import { perSecond } from "./rates";
import { TimePlot } from "./TimePlot";

const PRESETS = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY];
const [CHOSEN, WITH_ARCHIVE] = [-1, -2];
const SLIDER_STEPS = 1000;

function CursorInput({ time, choose }: { time: number; choose: (time: number) => void }) {
  const { zone } = useExplorer();
  // While the user types, a live clock must not overwrite it.
  const typing = useRef<string | undefined>(undefined);
  return (
    <input
      class="moment"
      aria-label="Cursor time"
      title="Type a date and time, and press Enter"
      value={typing.current ?? zone.dateAndClock(time)}
      onFocus={({ currentTarget }) => {
        typing.current = currentTarget.value;
      }}
      onInput={({ currentTarget }) => {
        typing.current = currentTarget.value;
        currentTarget.setCustomValidity("");
      }}
      onBlur={() => {
        typing.current = undefined;
      }}
      onChange={({ currentTarget }) => {
        const typed = zone.parse(currentTarget.value.trim(), time);
        currentTarget.setCustomValidity(typeof typed === "string" ? typed : "");
        currentTarget.reportValidity();
        // To the end of that millisecond, so that the message whose time was copied is included.
        if (typeof typed === "number") choose(typed + MILLISECOND - 1);
      }}
    />
  );
}

function RangeSelect({ range }: { range: Range }) {
  const { info, view, update } = useExplorer();
  const whole = view.withArchive ? WITH_ARCHIVE : 0;
  const preset = view.since === null && view.until === null ? (view.last ?? whole) : CHOSEN;
  const isListed = preset === whole || PRESETS.includes(preset);

  function choose(value: number) {
    if (value === CHOSEN) update(fixedRange(range.since, range.until));
    else if (value > 0) update({ ...WHOLE, last: value });
    else update({ ...WHOLE, withArchive: value === WITH_ARCHIVE });
  }
  return (
    <select
      aria-label="Range"
      value={isListed ? preset : CHOSEN}
      onChange={(event) => choose(Number(event.currentTarget.value))}
    >
      <option value={0}>{info.has_archive ? "All in the store" : "Whole recording"}</option>
      {info.has_archive && <option value={WITH_ARCHIVE}>All with the archive</option>}
      {PRESETS.map((last) => (
        <option key={last} value={last}>
          Last {duration(last)}
        </option>
      ))}
      {!isListed && (
        <option value={CHOSEN}>{`${preset > 0 ? "Last" : "Chosen"} ${duration(spanOf(range))}`}</option>
      )}
    </select>
  );
}

function ZoneSelect({ moment }: { moment: number }) {
  const { zone, update } = useExplorer();
  const others = useMemo(() => {
    const names = new Set(["UTC", ...Intl.supportedValuesOf("timeZone")]);
    return [...names].filter((name) => name !== zone.name).map((name) => <option key={name}>{name}</option>);
  }, [zone]);
  return (
    <select
      class="zone"
      aria-label="Time zone"
      value={zone.name}
      onChange={(event) => update({ zone: event.currentTarget.value })}
    >
      <option value={zone.name}>
        {zone.name === "UTC" ? "UTC" : `${zone.offsetName(moment)} ${zone.name}`}
      </option>
      {others}
    </select>
  );
}

function EpisodeSteps({ episodes, commands }: Pick<Props, "episodes" | "commands">) {
  if (episodes.error) {
    return (
      <span class="legend" title={episodes.error}>
        Episodes not shown
      </span>
    );
  }
  if (!episodes.data) return null;
  const { length } = episodes.data;
  return (
    <div class="group" aria-busy={episodes.isLoading}>
      <IconButton name="left" label="Previous episode" shortcut="<" onClick={commands.episodeBack} />
      <span class="legend" title="The times in which Where held">
        <span class="episode" /> {length === MOST_EPISODES && "the longest "}
        {counted(length, "episode")}
      </span>
      <IconButton name="chevron" label="Next episode" shortcut=">" onClick={commands.episodeForward} />
    </div>
  );
}

interface Props {
  rates: Query<Rates>;
  episodes: Query<Episode[]>;
  commands: TimeCommands;
}

export function Timeline({ rates, episodes, commands }: Props) {
  const explorer = useExplorer();
  const { view, zone, range, recording } = explorer;
  const steps = useMemo(
    () => (rates.data && recording ? perSecond(rates.data, recording) : { times: [], values: [] }),
    [rates.data],
  );
  if (!range || !recording) return null;
  const moment = view.cursor ?? recording.until;
  const gaps = rates.data?.gaps ?? [];
  const kept = gaps.filter((gap) => gap.is_kept).length;

  const moveTo = (cursor: number) => moveCursor(explorer, cursor);
  const bands = episodes.data?.map((episode) => ({ ...episode, class: "episode" }));
  return (
    <footer class="timeline" aria-busy={rates.isLoading}>
      <div class="bar">
        <div class="group">
          <IconButton name="back" label="Previous message" shortcut="," onClick={commands.stepBack} />
          <CursorInput time={moment} choose={moveTo} />
          <IconButton name="forward" label="Next message" shortcut="." onClick={commands.stepForward} />
        </div>
        <ZoneSelect moment={moment} />
        <button
          type="button"
          aria-pressed={view.mark !== null}
          title="Mark this moment, then move the cursor to see what changed (m)"
          onClick={commands.toggleMark}
        >
          Compare
        </button>
        <span class="remark" role="status">
          {commands.remark}
        </span>
        <EpisodeSteps {...{ episodes, commands }} />
        {gaps.length > kept && (
          <span class="legend" title="Nothing was recorded, and messages may be missing">
            <span class="gap" /> {counted(gaps.length - kept, "gap")}
          </span>
        )}
        {kept > 0 && (
          <span class="legend" title="The broker kept QoS 1 and 2 messages, and sent them afterwards">
            <span class="gap" data-kept="true" /> {counted(kept, "gap")} with a kept session
          </span>
        )}
        <div class="group">
          <IconButton name="minus" label="Zoom out" shortcut="-" onClick={commands.zoomOut} />
          <RangeSelect range={range} />
          <IconButton name="plus" label="Zoom in" shortcut="+" onClick={commands.zoomIn} />
        </div>
      </div>
      <input
        type="range"
        aria-label="Cursor"
        aria-valuetext={zone.dateAndClock(moment)}
        max={SLIDER_STEPS}
        value={Math.round((SLIDER_STEPS * (moment - range.since)) / spanOf(range))}
        onInput={({ currentTarget }) =>
          moveTo(Math.round(range.since + (spanOf(range) * currentTarget.valueAsNumber) / SLIDER_STEPS))
        }
      />
      {rates.error ? (
        <Failure error={`The timeline is missing: ${rates.error}`} />
      ) : (
        <TimePlot {...steps} {...{ range, gaps, bands }} isStepped isFilled hasTimeLabels label={rate} />
      )}
    </footer>
  );
}
