import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Prepared } from "../api";
import { useExplorer } from "../explorer";
import { counted } from "../format";
import { Failure } from "../parts/Notice";
import { type Fact, Facts, selectionFacts } from "./Facts";
import { SendingStatus } from "./SendingStatus";
import { useSubmit } from "./submit";

/** With the facts as they were when it was prepared. */
type Offer = Prepared & { facts: Fact[] };

/** Says what would go where, and sends only when that is confirmed. */
function Confirmation({ offer, back }: { offer: Offer; back: () => void }) {
  const { ask, info, refresh } = useExplorer();
  const { ticket, target, count, is_own, warning, facts } = offer;
  const [isConfirmed, setConfirmed] = useState(false);
  const { error, onSubmit } = useSubmit(async () => {
    await ask("confirm", { ticket });
    setConfirmed(true);
    refresh();
  });
  return (
    <form onSubmit={onSubmit}>
      <p>
        This sends <b>{counted(count, "message")}</b> to <b>{target}</b>
        {is_own && ", the broker that you are exploring"}. Its subscribers may act on what they get.
      </p>
      <Facts facts={facts} />
      {warning && <p role="alert">{warning}</p>}
      {error && <Failure error={error} />}
      {/* Its room is kept, so that Stop does not appear under a pointer that has just clicked Send. */}
      <div class="sending-room">
        {(info.sending?.ticket === ticket || info.sending?.outcome === null) && <SendingStatus />}
      </div>
      <footer>
        <span />
        {/* The harmless button takes the focus, so that a second Enter sends nothing. */}
        <button type="button" ref={focus} onClick={back}>
          Back
        </button>
        <button type="submit" class="primary" disabled={isConfirmed}>
          Send {counted(count, "message")}
        </button>
      </footer>
    </form>
  );
}

const focus = (element: HTMLElement | null) => queueMicrotask(() => element?.focus());

interface Props {
  target: string;
  prepare: (entry: (name: string) => string) => Promise<Offer>;
  children: ComponentChildren;
}

function SendingForm({ target, prepare, children }: Props) {
  const [prepared, setPrepared] = useState<Offer>();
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
      {prepared && <Confirmation offer={prepared} back={() => setPrepared(undefined)} />}
    </>
  );
}

export function Publish() {
  const { ask, info, view } = useExplorer();
  const prepare: Props["prepare"] = async (entry) => {
    const [topic, payload, qos, retain] = [
      entry("topic"),
      entry("payload"),
      entry("qos"),
      entry("retain") !== "",
    ];
    const facts: Fact[] = [
      ["Topic", topic],
      ["Payload", payload.length > 200 ? `${payload.slice(0, 200)}…` : payload || "empty"],
      ["QoS", qos],
      ["Retain", retain ? `yes: it ${payload ? "replaces" : "deletes"} the broker's retained value` : "no"],
    ];
    return {
      ...(await ask("prepare_publish", { url: entry("url"), topic, payload, qos: Number(qos), retain })),
      facts,
    };
  };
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
  const explorer = useExplorer();
  const prepare: Props["prepare"] = async (entry) => {
    const [speed, retain, prime] = [
      Number(entry("speed")) || null,
      entry("retain") !== "",
      entry("prime") !== "",
    ];
    const facts: Fact[] = [
      ...selectionFacts(explorer),
      ["Before", prime ? "the Sparkplug births and retained values that held at the start" : null],
      ["Retain", retain ? "as recorded, which replaces the broker's retained values" : "no"],
    ];
    const given = { url: entry("url"), view: explorer.selection, speed, retain, prime };
    return { ...(await explorer.ask("prepare_replay", given)), facts };
  };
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
      <label class="option">
        <input type="checkbox" name="prime" />
        First send the Sparkplug births and retained values that held at the start
      </label>
      <label class="option">
        <input type="checkbox" name="retain" />
        Keep the retain flags
      </label>
      <Facts facts={selectionFacts(explorer)} />
    </SendingForm>
  );
}
