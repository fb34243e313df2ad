import type { Details } from "../api";
import { useExplorer } from "../explorer";
import { duration } from "../format";
import { Icon } from "../parts/Icon";
import { useQuery } from "../query";
import { MOST_CHARTS } from "../view";

/** A message's fields beside those of the one before it on its topic. A click on a name charts that field. */
export function Fields({ details, onChart }: { details: Details; onChart: () => void }) {
  const { ask, view, update, revisions } = useExplorer();
  const { topic, time, earlier, is_sparse: isSparse } = details;
  const held = useQuery(
    isSparse ? [topic, view.message, view.cursor] : null,
    `${revisions.fixed}:${time}`,
    (signal) =>
      // Just before the message, which gives both what each metric was and those that it leaves out.
      ask("metrics", { topics: [topic], at: time - 1 }, signal),
  );
  const now = new Map(details.fields);
  const before = new Map(isSparse ? held.data?.[topic] : earlier?.fields);
  const names = [
    ...new Set(isSparse ? [...before.keys(), ...now.keys()] : [...now.keys(), ...before.keys()]),
  ];
  const isCompared = isSparse ? held.data !== undefined : earlier !== null;

  function chartButton(field: string) {
    const others = view.charts.filter((charted) => charted[0] !== topic || charted[1] !== field);
    const isCharted = others.length < view.charts.length;
    function toggle() {
      update({ charts: isCharted ? others : [...others.slice(1 - MOST_CHARTS), [topic, field]] });
      if (!isCharted) onChart();
    }
    return (
      <button type="button" class="link" aria-pressed={isCharted} title="Chart this field" onClick={toggle}>
        <Icon name="chart" />
        {field}
      </button>
    );
  }

  return (
    <>
      {details.notes.map((note) => (
        <p class="summary" key={note}>
          {note}
        </p>
      ))}
      {names.length === 0 ? (
        <p class="summary">This payload has no fields. Text and Hex show it.</p>
      ) : (
        <table class="fields">
          <thead>
            <tr>
              <th>Field</th>
              <th>Value</th>
              <th>{earlier && !isSparse ? `${duration(time - earlier.time)} before` : "Before"}</th>
            </tr>
          </thead>
          <tbody>
            {names.map((name) => {
              const value = now.get(name) ?? (isSparse ? before.get(name) : undefined);
              const isChanged = isCompared && value !== before.get(name);
              return (
                <tr key={name} data-changed={isChanged}>
                  <td>{chartButton(name)}</td>
                  <td class="value">
                    {value ?? <i>none</i>} {isSparse && !now.has(name) && <i class="faint">held</i>}
                  </td>
                  <td class="value">{isChanged && (before.get(name) ?? <i>none</i>)}</td>
                </tr>
              );
            })}
          </tbody>
        </table>
      )}
    </>
  );
}
