import { useExplorer } from "../explorer";
import { CopyButton } from "../parts/CopyButton";
import { Failure } from "../parts/Notice";
import { useQuery } from "../query";

export function Python() {
  const { ask, view, selection } = useExplorer();
  const { charts, cursor, mark, until } = view;
  const code = useQuery([], "", (signal) =>
    ask("python", { view: selection, charts, moments: { cursor, mark, until } }, signal),
  );
  return (
    <>
      {code.error ? <Failure error={code.error} /> : <pre>{code.data ?? "Loading…"}</pre>}
      <footer>
        <span />
        {!code.error && <CopyButton label="Copy" text={() => code.data ?? ""} isPrimary />}
      </footer>
    </>
  );
}
