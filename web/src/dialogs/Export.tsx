import { useState } from "preact/hooks";
import { useExplorer } from "../explorer";
import { counted } from "../format";
import { Failure } from "../parts/Notice";
import { Facts, selectionFacts } from "./Facts";
import { useSubmit } from "./submit";

export function Export() {
  const explorer = useExplorer();
  const { ask, host, selection } = explorer;
  const [outcome, setOutcome] = useState("");
  const { isBusy, error, onSubmit } = useSubmit(async (entry) => {
    const { file, count } = await ask("export", { view: selection, format: entry("format") });
    setOutcome(`Exported ${counted(count, "message")} to ${host.deliver(file)}.`);
  });
  return (
    <form onSubmit={onSubmit}>
      <Facts facts={selectionFacts(explorer)} />
      <label>
        Format
        <select name="format">
          <option value="csv">CSV</option>
          <option value="jsonl">JSON Lines</option>
          <option value="parquet">Parquet</option>
        </select>
      </label>
      {error && <Failure error={error} />}
      <footer>
        <span role="status">{isBusy ? "Exporting…" : outcome}</span>
        <button type="submit" class="primary">
          Export
        </button>
      </footer>
    </form>
  );
}
