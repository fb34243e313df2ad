import { useRef, useState } from "preact/hooks";
import { useExplorer } from "../explorer";
import { Failure } from "../parts/Notice";
import { useQuery } from "../query";

export function Python({ limit }: { limit: number }) {
  const { ask, view, selection } = useExplorer();
  const code = useQuery([], "", (signal) =>
    ask("python", { view: selection, charts: view.charts, mark: view.mark, limit }, signal),
  );
  const element = useRef<HTMLPreElement>(null);
  const [outcome, setOutcome] = useState("");

  async function copy() {
    try {
      await navigator.clipboard.writeText(code.data ?? "");
      setOutcome("Copied.");
    } catch {
      // Browsers give no clipboard to a page that came unencrypted from another machine.
      if (element.current) getSelection()?.selectAllChildren(element.current);
      setOutcome("Press Ctrl-C to copy.");
    }
  }

  return (
    <>
      {code.error ? <Failure error={code.error} /> : <pre ref={element}>{code.data ?? "Loading…"}</pre>}
      <footer>
        <span role="status">{outcome}</span>
        <button type="button" class="primary" onClick={copy}>
          Copy
        </button>
      </footer>
    </>
  );
}
