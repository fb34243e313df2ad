import { useEffect, useRef } from "preact/hooks";
import type { LastValue } from "../api";
import { compact, counted, dateAndClock, duration, rate, SECOND } from "../format";
import { Icon } from "../parts/Icon";
import type { TreeRow } from "./rows";

interface Props {
  row: TreeRow;
  last?: LastValue;
  moment: number;
  perSecond: number;
  /** How many topics at or below this row the search has found. */
  foundCount?: number;
  /** How many topics at or below this row are silent. */
  silentCount: number;
  usualInterval?: number | null;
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

export function TopicRow({
  row: { node, label, depth },
  last,
  moment,
  perSecond,
  foundCount,
  silentCount,
  usualInterval,
  toggle,
}: Props) {
  const isBranch = node.children.length > 0;
  // Which message of a branch was the last at an earlier moment is not known.
  const lastTime = node.last <= moment && (isBranch || !last) ? node.last : last?.time;
  const found = foundCount && foundCount < node.topicCount ? `${foundCount.toLocaleString("en")} of ` : "";
  const age = lastTime === undefined ? undefined : moment - lastTime;
  return (
    <>
      <span class="topic" style={{ paddingLeft: `${depth * 14}px` }}>
        <span class="twisty" aria-hidden="true" onClick={isBranch ? toggle : undefined}>
          {isBranch && <Icon name="chevron" />}
        </span>
        <span class="name" title={node.path}>
          {label || <i>empty level</i>}
        </span>
        {silentCount > 0 && (
          <span
            class="tag warning"
            title={usualInterval ? `Usually sends every ${duration(usualInterval)}` : ""}
          >
            {isBranch ? `${silentCount.toLocaleString("en")} silent` : "silent"}
          </span>
        )}
        {node.first > moment ? <i class="faint">not yet seen</i> : last && <Value text={last.value} />}
        {isBranch && (
          <span class="faint">
            {found}
            {counted(node.topicCount, "topic")}
          </span>
        )}
      </span>
      <span class="number">{perSecond ? rate(perSecond) : ""}</span>
      <span class="number" title={lastTime === undefined ? "" : dateAndClock(lastTime)}>
        {age === undefined ? "" : age < SECOND ? "<1 s" : duration(age)}
      </span>
    </>
  );
}
