import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Prepared } from "../api";
import { useExplorer } from "../explorer";
import { counted } from "../format";
import { Failure } from "../parts/Notice";
import { useQuery } from "../query";
import { SelectionSummary } from "./SelectionSummary";
import { useSubmit } from "./submit";

const PROGRESS_POLL_MS = 250;

/** Names the target and the count, and sends only when that is confirmed. Closing the dialog stops it. */
function Confirmation({ prepared, back }: { prepared: Prepared; back: () => void }) {
  const { ask } = useExplorer();
  const { ticket, target, count, is_own, warning } = prepared;
  const [polls, setPolls] = useState<number | null>(null);
  const progress = useQuery(polls === null ? null : [], `${polls}`, (signal) =>
    ask("progress", { ticket }, signal),
  );
  const { done = 0, outcome = null, has_failed = false } = progress.data ?? {};
  const isSending = polls !== null && outcome === null;
  const stop = () => void ask("stop", { ticket }).catch(() => undefined);
  useEffect(() => {
    const timer = isSending ? setTimeout(() => setPolls(polls + 1), PROGRESS_POLL_MS) : undefined;
    return () => clearTimeout(timer);
  }, [polls, isSending]);
  useEffect(() => stop, []);
  const confirmation = useSubmit(async () => {
    await ask("confirm", { ticket });
    setPolls(0);
  });
  const error = confirmation.error ?? progress.error ?? (has_failed ? outcome : null);
  return (
    <form onSubmit={confirmation.onSubmit}>
      <p>
        This sends <b>{counted(count, "message")}</b> to <b>{target}</b>
        {is_own && ", the broker that you are exploring"}. Its subscribers may act on what they get.
      </p>
      {warning && <p role="alert">{warning}</p>}
      {polls !== null && <progress max={count} value={done} />}
      {error && <Failure error={error} />}
      <footer>
        <span role="status">
          {isSending ? `Sent ${done.toLocaleString("en")}. Closing this stops it.` : !has_failed && outcome}
        </span>
        {/* The harmless button takes the focus, so that a second Enter sends nothing. */}
        <button type="button" ref={polls === null ? focus : null} onClick={isSending ? stop : back}>
          {isSending ? "Stop" : "Back"}
        </button>
        {polls === null && (
          <button type="submit" class="primary">
            Send {counted(count, "message")}
          </button>
        )}
      </footer>
    </form>
  );
}

const focus = (element: HTMLElement | null) => queueMicrotask(() => element?.focus());

interface Props {
  target: string;
  prepare: (entry: (name: string) => string) => Promise<Prepared>;
  children: ComponentChildren;
}

function SendingForm({ target, prepare, children }: Props) {
  const [prepared, setPrepared] = useState<Prepared>();
  const { isBusy, error, onSubmit } = useSubmit(async (entry) => setPrepared(await prepare(entry)));
  return (
    <>
      <form onSubmit={onSubmit} hidden={prepared !== undefined}>
        <label>
          Broker
          <input
            name="url"
            defaultValue={target}
            placeholder="mqtt://localhost"
            required
            spellcheck={false}
          />
        </label>
        {children}
        {error && <Failure error={error} />}
        <footer>
          <span role="status">{isBusy && "Checking…"}</span>
          <button type="submit" class="primary">
            Continue
          </button>
        </footer>
      </form>
      {prepared && <Confirmation prepared={prepared} back={() => setPrepared(undefined)} />}
    </>
  );
}

export function Publish() {
  const { ask, info, view } = useExplorer();
  const prepare: Props["prepare"] = (entry) =>
    ask("prepare_publish", {
      url: entry("url"),
      topic: entry("topic"),
      payload: entry("payload"),
      qos: Number(entry("qos")),
      retain: entry("retain") !== "",
    });
  return (
    <SendingForm target={info.broker ?? ""} prepare={prepare}>
      <label>
        Topic
        <input
          name="topic"
          defaultValue={view.message?.topic ?? view.node ?? ""}
          required
          spellcheck={false}
        />
      </label>
      <label>
        Payload
        <textarea name="payload" rows={4} spellcheck={false} />
      </label>
      <label>
        QoS
        <select name="qos">
          <option value="1">1: at least once</option>
          <option value="0">0: at most once</option>
          <option value="2">2: exactly once</option>
        </select>
      </label>
      <label>
        Retain
        <input type="checkbox" name="retain" />
      </label>
    </SendingForm>
  );
}

export function Replay() {
  const { ask, selection } = useExplorer();
  const prepare: Props["prepare"] = (entry) =>
    ask("prepare_replay", { url: entry("url"), view: selection, speed: Number(entry("speed")) || null });
  return (
    <SendingForm target="" prepare={prepare}>
      <label>
        Speed
        <select name="speed">
          <option value="1">As recorded</option>
          <option value="10">10 times as fast</option>
          <option value="100">100 times as fast</option>
          <option value="0">As fast as it goes</option>
        </select>
      </label>
      <SelectionSummary />
    </SendingForm>
  );
}
