import type { DialogName } from "./dialogs/Dialogs";
import { useExplorer } from "./explorer";
import { CommittedInput } from "./parts/CommittedInput";
import { INITIAL } from "./view";

interface Props {
  open: (name: DialogName) => void;
  toEnd: () => void;
  /** Whether nothing arrives. */
  isQuiet: boolean;
}

export function Toolbar({ open, toEnd, isQuiet }: Props) {
  const { info, view, update } = useExplorer();
  const isAtEnd = view.cursor === null && view.message === null;
  const isLive = info.is_recording && isAtEnd && view.until === null;
  return (
    <header class="toolbar">
      <h1 title={info.title}>{info.broker ?? info.title.split(/[\\/]/).at(-1)}</h1>
      {info.stashes.length > 1 && (
        <select
          aria-label="Stash"
          value={info.stash ?? ""}
          onChange={(event) => update({ ...INITIAL, zone: view.zone, stash: event.currentTarget.value })}
        >
          {info.stashes.map((name) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
      )}
      <div class="filters">
        <CommittedInput
          label="Topic filter"
          example="plant/+/temperature"
          value={view.filter}
          commit={(filter) => update({ filter: filter.trim(), node: null, isBranch: false, message: null })}
        />
        <CommittedInput
          label="Where"
          example="celsius > 80"
          value={view.where}
          commit={(where) => update({ where: where.trim(), message: null })}
        />
      </div>
      <div class="actions">
        {info.is_recording ? (
          <button
            type="button"
            class="live"
            data-live={isLive}
            data-quiet={isQuiet}
            title={isLive ? "Pause" : "Follow new messages (l)"}
            onClick={isLive ? () => update({ cursor: info.now }) : toEnd}
          >
            {isLive ? (isQuiet ? "No data" : "Live") : "Go live"}
          </button>
        ) : (
          <button type="button" disabled={isAtEnd} title="Nothing is being recorded (l)" onClick={toEnd}>
            Go to end
          </button>
        )}
        {info.can_publish && (
          <>
            <button type="button" onClick={() => open("publish")}>
              Publish
            </button>
            <button type="button" onClick={() => open("replay")}>
              Replay
            </button>
          </>
        )}
        <button type="button" onClick={() => open("python")}>
          Copy as Python
        </button>
        <button type="button" onClick={() => open("export")}>
          Export
        </button>
        <button type="button" aria-label="Help" title="Help (?)" onClick={() => open("help")}>
          ?
        </button>
      </div>
    </header>
  );
}
