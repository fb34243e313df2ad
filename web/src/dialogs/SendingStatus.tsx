import { useState } from "preact/hooks";
import { causeOf } from "../api";
import { useExplorer } from "../explorer";
import { counted } from "../format";

/** What is being sent, or how it ended. It comes from the server, so a reload does not hide it. */
export function SendingStatus() {
  const { ask, info, refresh } = useExplorer();
  const [failure, setFailure] = useState<string>();
  if (!info.sending) return null;
  const { ticket, target, count, done, is_connected, outcome, has_failed } = info.sending;
  const sent = `${done.toLocaleString("en")} of ${counted(count, "message")}`;
  const progress = is_connected ? `Sent ${sent} to ${target}.` : `Waiting for ${target}, after ${sent}.`;
  const stop = () => ask("stop", { ticket }).then(refresh, (error) => setFailure(causeOf(error)));
  return (
    <div class="sending" data-failed={has_failed}>
      <p role={has_failed ? "alert" : "status"}>
        {has_failed && <b>Sending to {target} failed. </b>}
        {outcome ?? progress} {failure}
      </p>
      {outcome === null && <progress max={count} value={done} />}
      <button type="button" onClick={stop}>
        {outcome === null ? "Stop" : "Dismiss"}
      </button>
    </div>
  );
}
