import { useMemo, useState } from "preact/hooks";
import type { Charted, Gap, Line } from "../api";
import { useExplorer } from "../explorer";
import { IconButton } from "../parts/Icon";
import { Failure } from "../parts/Notice";
import { useQuery } from "../query";
import { AGGREGATES, BUCKETS, bucketFor, unitOf, useBuckets } from "./buckets";
import { type Range, rangeKey, spanOf } from "./range";
import { type Band, TimePlot } from "./TimePlot";

const NO_LINE: Line = { times: [], values: [], states: [], is_stepped: false, unit: null, topics: [] };
const LONGEST_LABEL = 10;
const STATE_COLOURS = 8;

function axisLabel(value: number, step: number): string {
  const plain = value.toLocaleString("en", {
    maximumFractionDigits: Math.min(20, Math.max(0, 1 - Math.floor(Math.log10(step)))),
  });
  return plain.length <= LONGEST_LABEL ? plain : value.toExponential(3);
}

const stateClass = (place: number) => `state colour-${place % STATE_COLOURS}`;

/** A band for each time in which one state held. */
function strip({ times, values, states }: Line, range: Range): Band[] {
  const runs: (Range & { place: number })[] = [];
  values.forEach((place, at) => {
    const [since, until, last] = [times[at], times[at + 1], runs.at(-1)];
    if (place === null || since === undefined || until === undefined) return;
    if (last?.place === place && last.until === since) last.until = until;
    else runs.push({ since, until, place });
  });
  const hasRoom = (run: Range) => spanOf(run) > spanOf(range) / 25;
  return runs.map((run) => ({
    ...run,
    class: stateClass(run.place),
    label: hasRoom(run) ? states[run.place] : undefined,
  }));
}

function Choice(props: {
  label: string;
  value: string;
  names: [string, string][];
  choose: (value: string) => void;
}) {
  return (
    <select
      aria-label={props.label}
      value={props.value}
      onChange={(event) => props.choose(event.currentTarget.value)}
    >
      {props.names.map(([value, name]) => (
        <option key={value} value={value}>
          {name}
        </option>
      ))}
    </select>
  );
}

interface Props {
  charted: Charted;
  range: Range;
  gaps: Gap[];
  isLast: boolean;
}

function Chart({ charted, range, gaps, isLast }: Props) {
  const explorer = useExplorer();
  const { ask, zone, view, update, revisions } = explorer;
  const { topic, field, agg, every } = charted;
  const line = useQuery([topic, field, rangeKey(explorer)], revisions.range, (signal) =>
    ask("line", { topic, field, ...range }, signal),
  );
  const buckets = useBuckets(explorer, charted, range, line.data?.topics);
  const [hovered, setHovered] = useState<number | null>(null);
  const { states, is_stepped } = line.data ?? NO_LINE;
  const isStrip = !agg && states.length > 0;
  const bands = useMemo(() => (isStrip && line.data ? strip(line.data, range) : []), [line.data, isStrip]);
  const shown = agg ? buckets : line;
  const { times, values } = shown.data ?? NO_LINE;
  // A bucket has two points, and is named by its first.
  const [time, value] = hovered === null ? [] : [times[agg ? hovered & ~1 : hovered], values[hovered]];
  const unit = unitOf(agg, line.data?.unit ?? null);
  const error = line.error ?? buckets.error;
  const change = (changes: Partial<Charted>) =>
    update({ charts: view.charts.map((other) => (other === charted ? { ...other, ...changes } : other)) });
  return (
    <figure
      class="chart"
      data-strip={isStrip}
      aria-label={`${field} of ${topic}`}
      aria-busy={line.isLoading || buckets.isLoading}
    >
      <figcaption>
        <strong>{unit ? `${field} (${unit})` : field}</strong>
        <span class="faint" title={topic}>
          {topic}
        </span>
        <span class="readout">
          {time !== undefined && value != null && (
            <>
              <b>{isStrip ? states[value] : agg ? Number(value.toPrecision(8)) : value}</b>{" "}
              {agg ? "from" : "at"} {zone.dateAndClock(time).slice(0, agg ? 19 : undefined)}
            </>
          )}
          {isStrip &&
            value == null &&
            states.slice(0, STATE_COLOURS).map((state, place) => (
              <span key={state} class={`tag ${stateClass(place)}`}>
                {state}
              </span>
            ))}
          {shown.data && values.every((one) => one === null) && "No number or state in this range"}
          {!shown.data && shown.isLoading && "Loading…"}
        </span>
        {!isStrip && (
          <Choice
            label="Aggregate"
            value={agg}
            names={[
              ["", "Readings"],
              ...Object.entries(AGGREGATES).map(([key, [name]]): [string, string] => [key, name]),
            ]}
            choose={(chosen) => change({ agg: chosen, every: every || bucketFor(range) })}
          />
        )}
        {agg && (
          <Choice
            label="Bucket"
            value={every}
            names={Object.entries(BUCKETS).map(([key, [name]]) => [key, `per ${name}`])}
            choose={(chosen) => change({ every: chosen })}
          />
        )}
        <IconButton
          name="close"
          label={`Remove the chart of ${field}`}
          onClick={() => update({ charts: view.charts.filter((other) => other !== charted) })}
        />
      </figcaption>
      {buckets.data?.notes.map((note) => (
        <p class="summary" key={note}>
          {note}
        </p>
      ))}
      {error ? (
        <Failure error={error} />
      ) : (
        <TimePlot
          {...{ range, times, values, gaps, bands, isStrip }}
          isStepped={agg !== "" || is_stepped}
          isFilled={AGGREGATES[agg]?.[1]}
          hasTimeLabels={isLast}
          label={axisLabel}
          onHover={setHovered}
        />
      )}
    </figure>
  );
}

export function Charts({ gaps }: { gaps: Gap[] }) {
  const { view, range } = useExplorer();
  const { charts } = view;
  return (
    <section class="charts" aria-label="Charts">
      {range && charts.length > 0 ? (
        charts.map((charted, at) => (
          <Chart
            key={JSON.stringify([charted.topic, charted.field])}
            {...{ charted, range, gaps }}
            isLast={at === charts.length - 1}
          />
        ))
      ) : (
        <p class="hint">To draw a chart, choose a topic and click one of its message's fields.</p>
      )}
    </section>
  );
}
