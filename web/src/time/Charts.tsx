import { useState } from "preact/hooks";
import type { Charted, Gap, Line } from "../api";
import { useExplorer } from "../explorer";
import { dateAndClock } from "../format";
import { IconButton } from "../parts/Icon";
import { Failure } from "../parts/Notice";
import { useQuery } from "../query";
import type { Range } from "./range";
import { TimePlot } from "./TimePlot";

const NO_LINE: Line = { times: [], values: [], states: [], is_stepped: false };
const LONGEST_LABEL = 10;

function axisLabel(value: number, step: number): string {
  const plain = value.toLocaleString("en", {
    maximumFractionDigits: Math.min(20, Math.max(0, 1 - Math.floor(Math.log10(step)))),
  });
  return plain.length <= LONGEST_LABEL ? plain : value.toExponential(3);
}

function shortened(state = ""): string {
  return state.length > LONGEST_LABEL ? `${state.slice(0, LONGEST_LABEL - 1)}…` : state;
}

interface Props {
  charted: Charted;
  range: Range;
  gaps: Gap[];
  isLast: boolean;
}

function Chart({ charted, range, gaps, isLast }: Props) {
  const { ask, view, update, revisions } = useExplorer();
  const [topic, field] = charted;
  const line = useQuery([charted, view.since, view.until, view.last], revisions.range, (signal) =>
    ask("line", { topic, field, ...range }, signal),
  );
  const [hovered, setHovered] = useState<number | null>(null);
  const { times, values, states, is_stepped } = line.data ?? NO_LINE;
  const [time, value] = hovered === null ? [] : [times[hovered], values[hovered]];
  return (
    <figure class="chart" aria-label={`${field} of ${topic}`} aria-busy={line.isLoading}>
      <figcaption>
        <strong>{field}</strong>
        <span class="faint" title={topic}>
          {topic}
        </span>
        <span class="readout">
          {time !== undefined && value != null && (
            <>
              <b>{states[value] ?? value}</b> at {dateAndClock(time)}
            </>
          )}
          {line.data && times.length === 0 && "No number or state in this range"}
          {!line.data && line.isLoading && "Loading…"}
        </span>
        <IconButton
          name="close"
          label={`Remove the chart of ${field}`}
          onClick={() => update({ charts: view.charts.filter((other) => other !== charted) })}
        />
      </figcaption>
      {line.error ? (
        <Failure error={line.error} />
      ) : (
        <TimePlot
          {...{ range, times, values, gaps, states }}
          isStepped={is_stepped}
          hasTimeLabels={isLast}
          label={states.length > 0 ? (place) => shortened(states[place]) : axisLabel}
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
            key={JSON.stringify(charted)}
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
