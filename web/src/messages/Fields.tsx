import type { Details } from "../api";
import { useExplorer } from "../explorer";
import { duration } from "../format";
import { Icon } from "../parts/Icon";
import { MOST_CHARTS } from "../view";

function ChartButton({ topic, field }: { topic: string; field: string }) {
  const { view, update } = useExplorer();
  const others = view.charts.filter((charted) => charted.topic !== topic || charted.field !== field);
  const isCharted = others.length < view.charts.length;
  const added = [...others.slice(1 - MOST_CHARTS), { topic, field, agg: "", every: "" }];
  const toggle = () => update(isCharted ? { charts: others } : { charts: added, pane: "Charts" });
  return (
    <button type="button" class="link" aria-pressed={isCharted} title="Chart this field" onClick={toggle}>
      <Icon name="chart" />
      {field}
    </button>
  );
}

function Table({ last, children }: { last: string; children: preact.ComponentChildren }) {
  return (
    <table class="fields">
      <thead>
        <tr>
          <th>Field</th>
          <th>Value</th>
          <th>{last}</th>
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  );
}

/** A message's fields beside those of the one before it on its topic. A click on a name charts that field. */
export function Fields({ details }: { details: Details }) {
  const { zone } = useExplorer();
  const { topic, time, fields, buffered, earlier, is_sparse: isSparse } = details;
  const sinceEarlier = earlier && `${duration(time - earlier.time)} before`;
  return (
    <>
      {details.notes.map((note) => (
        <p class="summary" key={note}>
          {note}
        </p>
      ))}
      {fields.length === 0 ? (
        <p class="summary">
          This payload has no fields.{" "}
          {earlier && `It ${earlier.is_same ? "equals" : "differs from"} the one ${sinceEarlier}.`}
        </p>
      ) : (
        <Table last={sinceEarlier ?? "Before"}>
          {fields.map(([name, value, before, differs]) => {
            const isChanged = differs && (isSparse || earlier !== null);
            const isHeld = isSparse && value === null && !differs;
            return (
              <tr key={name} data-changed={isChanged}>
                <td>
                  <ChartButton topic={topic} field={name} />
                </td>
                <td class="value">
                  {(isHeld ? before : value) ?? <i>none</i>} {isHeld && <i class="faint">held</i>}
                </td>
                <td class="value">{isChanged && (before ?? <i>none</i>)}</td>
              </tr>
            );
          })}
        </Table>
      )}
      {buffered.length > 0 && (
        <Table last="Buffered, from">
          {buffered.map(([name, value, readAt], at) => (
            <tr key={at}>
              <td>
                <ChartButton topic={topic} field={name} />
              </td>
              <td class="value">{value}</td>
              <td class="value">{readAt !== null && zone.brief(readAt, [time])}</td>
            </tr>
          ))}
        </Table>
      )}
    </>
  );
}
