import { useMemo, useRef } from "preact/hooks";
import type { Rates } from "../api";
import { useExplorer } from "../explorer";
import {
  counted,
  DAY,
  dateAndClock,
  duration,
  HOUR,
  localIso,
  MILLISECOND,
  MINUTE,
  rate,
  zone,
} from "../format";
import { IconButton } from "../parts/Icon";
import type { Query } from "../query";
import type { TimeCommands } from "./commands";
import { fixedRange, type Range, spanOf, WHOLE, zoomed } from "./range";
import { perSecond } from "./rates";
import { TimePlot } from "./TimePlot";

const PRESETS = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY];
const SLIDER_STEPS = 1000;

function CursorInput({ time, choose }: { time: number; choose: (time: number) => void }) {
  // While the user types, a live clock must not overwrite it.
  const typing = useRef<string | undefined>(undefined);
  return (
    <input
      class="moment"
      aria-label="Cursor time"
      title="Type a date and time, and press Enter"
      value={typing.current ?? dateAndClock(time)}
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
        const text = currentTarget.value.trim();
        const iso = /^\d\d:/.test(text) ? `${localIso(time).slice(0, 10)}T${text}` : text.replace(" ", "T");
        const typed = /^\d{4}-\d\d-\d\dT/.test(iso) ? Date.parse(iso) : Number.NaN;
        currentTarget.setCustomValidity(Number.isNaN(typed) ? `Write a time like ${dateAndClock(time)}` : "");
        // To the end of that millisecond, so that the message whose time was copied is included.
        if (currentTarget.reportValidity()) choose(typed * MILLISECOND + MILLISECOND - 1);
      }}
    />
  );
}

function RangeSelect({ range }: { range: Range }) {
  const { view, update } = useExplorer();
  const preset = view.since === null && view.until === null ? (view.last ?? 0) : -1;
  const isListed = preset === 0 || PRESETS.includes(preset);
  return (
    <select
      aria-label="Range"
      value={isListed ? preset : -1}
      onChange={({ currentTarget: { value } }) =>
        update(
          value === "-1" ? fixedRange(range.since, range.until) : { ...WHOLE, last: Number(value) || null },
        )
      }
    >
      <option value={0}>Whole recording</option>
      {PRESETS.map((last) => (
        <option key={last} value={last}>
          Last {duration(last)}
        </option>
      ))}
      {!isListed && (
        <option value={-1}>{`${preset > 0 ? "Last" : "Chosen"} ${duration(spanOf(range))}`}</option>
      )}
    </select>
  );
}

export function Timeline({ rates, commands }: { rates: Query<Rates>; commands: TimeCommands }) {
  const { view, update, range, recording } = useExplorer();
  const steps = useMemo(
    () => (rates.data && recording ? perSecond(rates.data, recording) : { times: [], values: [] }),
    [rates.data],
  );
  if (!range || !recording) return null;
  const moment = view.cursor ?? recording.until;
  const gaps = rates.data?.gaps ?? [];
  const kept = gaps.filter((gap) => gap.is_kept).length;

  const moveTo = (cursor: number) => {
    const isInRange = cursor >= range.since && cursor <= range.until;
    update({ cursor, message: null, ...(!isInRange && zoomed(range, 1, cursor, recording)) });
  };
  return (
    <footer class="timeline" aria-busy={rates.isLoading}>
      <div class="bar">
        <div class="group">
          <IconButton name="back" label="Previous message" shortcut="," onClick={commands.stepBack} />
          <CursorInput time={moment} choose={moveTo} />
          <IconButton name="forward" label="Next message" shortcut="." onClick={commands.stepForward} />
        </div>
        <span class="faint zone">{zone(moment)}</span>
        <button
          type="button"
          aria-pressed={view.mark !== null}
          title="Mark this moment, then move the cursor to see what changed (m)"
          onClick={commands.toggleMark}
        >
          Compare
        </button>
        <span class="remark" role="status">
          {commands.refusal}
        </span>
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
        aria-valuetext={dateAndClock(moment)}
        max={SLIDER_STEPS}
        value={Math.round((SLIDER_STEPS * (moment - range.since)) / spanOf(range))}
        onInput={({ currentTarget }) =>
          moveTo(Math.round(range.since + (spanOf(range) * currentTarget.valueAsNumber) / SLIDER_STEPS))
        }
      />
      <TimePlot {...steps} {...{ range, gaps }} isStepped isFilled hasTimeLabels label={rate} />
    </footer>
  );
}
