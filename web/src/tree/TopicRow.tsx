import { useEffect, useRef } from "preact/hooks";
import type { LastValue } from "../api";
import { useExplorer } from "../explorer";
import { compact, counted, duration, rate, SECOND } from "../format";
import { Icon } from "../parts/Icon";
import type { TreeActivity } from "./activity";
import type { TreeRow } from "./rows";

interface Props {
  row: TreeRow;
  last?: LastValue;
  activity?: TreeActivity;
  /** How many topics at or below this row the search has found. */
  foundCount?: number;
  toggle: () => void;
}

function Value({ text }: { text: string }) {
  const element = useRef<HTMLSpanElement>(null);
  const earlier = useRef(text);
  useEffect(() => {
    if (earlier.current !== text)
      element.current?.animate({ backgroundColor: ["var(--flash)", "transparent"] }, 700);
    earlier.current = text;
  }, [text]);
  return (
    <span class="value" ref={element} title={text}>
      {compact(text) || <i>empty</i>}
    </span>
  );
}

/** A row that is both a topic and a branch shows its own value, rate and age. */
export function TopicRow({
  row: { node, label, depth, canOpen },
  last,
  activity,
  foundCount,
  toggle,
}: Props) {
  const { view, zone, recording } = useExplorer();
  const moment = view.cursor ?? recording?.until ?? 0;
  const own = activity?.own.get(node);
  const branch = canOpen ? activity?.branches.get(node) : undefined;
  const perSecond = (node.own ? own : branch)?.rate;
  // Values come sooner than the verdict on all topics, and may have outdated it.
  const usualInterval = own && last && !last.is_snapshot && last.time > own.last ? null : own?.usualInterval;
  const silentBelow = (branch?.silentCount ?? 0) - (own?.silentCount ?? 0);
  const lastTime = (node.own ? last?.time : branch?.last) ?? -Infinity;
  const age = moment - lastTime;
  const found = foundCount && foundCount < node.topicCount ? `${foundCount.toLocaleString("en")} of ` : "";
  return (
    <>
      <span class="topic" style={{ paddingLeft: `${depth * 14}px` }}>
        <span class="twisty" aria-hidden="true" onClick={canOpen ? toggle : undefined}>
          {canOpen && <Icon name="chevron" />}
        </span>
        <span class="name" title={node.path}>
          {label || <i>empty level</i>}
        </span>
        {usualInterval != null && (
          <span class="tag warning" title={`Usually sends every ${duration(usualInterval)}`}>
            silent
          </span>
        )}
        {silentBelow > 0 && <span class="tag warning">{silentBelow.toLocaleString("en")} silent</span>}
        {last?.is_snapshot && <span class="tag">retained</span>}
        {node.first > moment ? <i class="faint">not yet seen</i> : last && <Value text={last.value} />}
        {canOpen && (
          <span class="faint branch" title="Choose the whole branch (#)">
            {found}
            {counted(node.topicCount, "topic")}
          </span>
        )}
      </span>
      <span class="number">{perSecond ? rate(perSecond) : ""}</span>
      {last?.is_snapshot ? (
        <span class="number" title="The broker had kept this value, and does not say since when">
          unknown
        </span>
      ) : (
        <span class="number" title={age === Infinity ? "" : zone.dateAndClock(lastTime)}>
          {age === Infinity ? "" : age < SECOND ? "<1 s" : duration(age)}
        </span>
      )}
    </>
  );
}
