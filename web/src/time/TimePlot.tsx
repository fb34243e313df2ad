import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import type { Gap } from "../api";
import { useExplorer } from "../explorer";
import { MILLISECOND } from "../format";
import type { Zone } from "../zone";
import { fixedRange, type Range, spanOf, WHOLE } from "./range";

/** A stretch of time that is drawn over the plot. */
export interface Band extends Range {
  class: string;
  label?: string;
}

interface Props {
  range: Range;
  times: number[];
  values: (number | null)[];
  gaps: Gap[];
  isStepped: boolean;
  /** An area from zero, and not a line. */
  isFilled?: boolean;
  bands?: Band[];
  /** Whether the bands stand for the values, which are then not drawn. */
  isStrip?: boolean;
  hasTimeLabels: boolean;
  label: (value: number, step: number) => string;
  onHover?: (index: number | null) => void;
}

/** The same in every plot, so that their time axes line up. `plots.css` has them too. */
const [LEFT, RIGHT, TOP] = [68, 24, 8];
const [LABELS_HEIGHT, NO_LABELS_HEIGHT] = [37, 8];
const LEAST_DRAG = 5;
const HOVER_PIXELS = 4;

/** A value between two breaks has no line to show it. */
function lonePoints(plot: uPlot): number[] {
  const values = Array.from(plot.data[1] ?? []);
  return values.flatMap((value, at) =>
    value != null && values[at - 1] == null && values[at + 1] == null ? [at] : [],
  );
}

/** The point to read out. Among several under the pointer it is the most unusual, as a spike is too thin to hit. */
function hovered(plot: uPlot, nearest: number, isStepped: boolean): number {
  const [[times, values = []], left] = [plot.data, plot.cursor.left ?? 0];
  const [first, last] = [plot.posToIdx(left - HOVER_PIXELS), plot.posToIdx(left + HOVER_PIXELS)];
  const near = Array.from({ length: last - first + 1 }, (_, at) => ({
    at: first + at,
    value: values[first + at],
  }))
    .filter((point): point is { at: number; value: number } => point.value != null)
    .filter(({ at }) => Math.abs(plot.valToPos(times[at] ?? 0, "x") - left) <= HOVER_PIXELS)
    .sort((one, other) => one.value - other.value);
  const [least, middle, most] = [near[0], near[near.length >> 1], near.at(-1)];
  if (near.length > 2 && least && middle && most)
    return (most.value - middle.value >= middle.value - least.value ? most : least).at;
  const isAhead = (times[nearest] ?? 0) > plot.posToVal(left, "x");
  return isStepped && isAhead && nearest > 0 ? nearest - 1 : nearest;
}

function optionsOf(props: Props, element: HTMLElement, zone: Zone, latest: () => Props): uPlot.Options {
  // A canvas cannot use the style sheet's colours, so the element carries them in properties that it does not need.
  const style = getComputedStyle(element);
  const axis: uPlot.Axis = {
    stroke: style.color,
    font: `11px ${style.fontFamily}`,
    grid: { stroke: style.borderTopColor, width: 1 },
    ticks: { show: false },
  };
  const { isStrip, isFilled } = props;
  const valueRange: uPlot.Range.Function = () => {
    // With the point before the range, whose value holds at its start.
    const known = latest().values.filter((value) => value !== null);
    const [least, most] = known.length > 0 ? [Math.min(...known), Math.max(...known)] : [0, 1];
    return isFilled
      ? [Math.min(0, least * 1.1), Math.max(0, most * 1.1) || 1]
      : uPlot.rangeNum(least, most, 0.1, true);
  };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    ms: 1,
    padding: [TOP, RIGHT, 0, 0],
    legend: { show: false },
    cursor: {
      y: false,
      dataIdx: (plot, _, nearest) => hovered(plot, nearest, props.isStepped),
      points: { show: !isFilled && !isStrip },
      drag: { setScale: false, dist: LEAST_DRAG },
    },
    scales: {
      x: { range: () => [latest().range.since / MILLISECOND, latest().range.until / MILLISECOND] },
      y: { range: valueRange },
    },
    axes: [
      {
        ...axis,
        space: 96,
        splits: (_plot, _axis, least, most, step) =>
          zone
            .roundTimes(least * MILLISECOND, most * MILLISECOND, step * MILLISECOND)
            .map((time) => time / MILLISECOND),
        gap: 6,
        lineGap: 1.25,
        size: props.hasTimeLabels ? LABELS_HEIGHT : NO_LABELS_HEIGHT,
        values: (_plot, splits, _axis, _space, step) => {
          const times = splits.map((split) => split * MILLISECOND);
          return props.hasTimeLabels ? zone.tickLabels(times, step * MILLISECOND) : [];
        },
      },
      {
        ...axis,
        size: LEFT,
        space: 22,
        ...(isStrip && { splits: [] }),
        values: (_plot, splits, _axis, _space, step) => splits.map((split) => latest().label(split, step)),
      },
    ],
    series: [
      {},
      {
        stroke: style.outlineColor,
        fill: isFilled ? style.textDecorationColor : undefined,
        width: isFilled ? 1 : 1.5,
        paths: isStrip ? () => null : props.isStepped ? uPlot.paths.stepped?.({ align: 1 }) : undefined,
        points: {
          show: false,
          size: 5,
          fill: style.outlineColor,
          filter: isFilled || isStrip ? null : lonePoints,
        },
      },
    ],
    hooks: { setCursor: [(plot) => latest().onHover?.(plot.cursor.idxs?.[1] ?? null)] },
  };
}

/** A click moves the cursor, a drag chooses the range, and a double click shows all. */
export function TimePlot(props: Props) {
  const { theme, zone, view, update } = useExplorer();
  const { range, times, values, gaps } = props;
  const element = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const latest = useRef(props);
  latest.current = props;
  const data = (): uPlot.AlignedData => [times.map((time) => time / MILLISECOND), values];

  useLayoutEffect(() => {
    const frame = element.current as HTMLDivElement;
    const made = new uPlot(
      optionsOf(props, frame, zone, () => latest.current),
      data(),
      frame,
    );
    const timeAt = (left: number) => made.posToVal(left, "x") * MILLISECOND;
    made.hooks.setSelect = [
      ({ select: { left, width } }) => {
        if (width >= LEAST_DRAG) update(fixedRange(timeAt(left), timeAt(left + width)));
        made.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
      },
    ];
    let pressedAt = 0;
    made.over.addEventListener("mousedown", (event) => {
      pressedAt = event.clientX;
    });
    made.over.addEventListener("click", (event) => {
      if (Math.abs(event.clientX - pressedAt) >= LEAST_DRAG) return;
      update({
        cursor: Math.round(timeAt(event.clientX - made.over.getBoundingClientRect().left)),
        message: null,
      });
    });
    made.over.addEventListener("dblclick", () => update(WHOLE));
    const observer = new ResizeObserver(() =>
      made.setSize({ width: frame.clientWidth, height: frame.clientHeight }),
    );
    observer.observe(frame);
    plot.current = made;
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [theme, zone, props.isStepped, props.isFilled, props.hasTimeLabels, props.isStrip]);
  useLayoutEffect(() => plot.current?.setData(data()), [times, values, range.since, range.until]);

  const percent = (time: number) => (100 * (time - range.since)) / spanOf(range);
  const across = ({ since, until }: Range) => ({
    left: `${Math.max(0, percent(since))}%`,
    right: `${Math.max(0, 100 - percent(until))}%`,
  });
  const line = (kind: string, time: number | null) =>
    time !== null && time >= range.since && time <= range.until ? (
      <div class={kind} style={{ left: `${percent(time)}%` }} />
    ) : null;
  const bottom = props.hasTimeLabels ? LABELS_HEIGHT : NO_LABELS_HEIGHT;
  return (
    <div class="plot">
      <div class="canvas" ref={element} />
      <div class="overlay" style={{ inset: `${TOP}px ${RIGHT}px ${bottom}px ${LEFT}px` }}>
        {props.bands?.map((band, at) => (
          <div key={at} class={band.class} style={across(band)}>
            {band.label}
          </div>
        ))}
        {gaps.map(({ start, end, is_kept }) => (
          <div
            key={start}
            class="gap"
            data-kept={is_kept}
            style={across({ since: start, until: end ?? range.until })}
          />
        ))}
        {line("mark", view.mark)}
        {line("cursor", view.cursor)}
      </div>
    </div>
  );
}
