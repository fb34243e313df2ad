import { asking } from "../api";
import { useExplorer } from "../explorer";
import { CopyButton } from "../parts/CopyButton";
import { Failure } from "../parts/Notice";
import { useQuery } from "../query";
import { useSubmit } from "./submit";

const EXAMPLES = [
  ...["json", "text", "cbor", "msgpack", "sparkplug", "key-value", "xml", "line-protocol", "senml"],
  ...["<hH:celsius,humidity", "delimited:;:net,tare", "nested:data:base64:json"],
];

/** Tries a decoder on the whole page, and says how to keep it. */
export function Decoder({ topic }: { topic: string }) {
  const { ask, host, info, view, update, revisions } = useExplorer();
  const saving = useQuery(view.decoder ? [revisions.fixed] : null, "", (signal) =>
    ask("saving_decoders", {}, signal),
  );
  const { error, onSubmit } = useSubmit(async (entry) => {
    const [decoderTopic, decoder] = [entry("topic").trim(), entry("decoder").trim()];
    // A wrong one would fail every request of the page, so it is checked first.
    const options = { tz: view.zone, decode: { [decoderTopic]: decoder }, with_archive: false };
    await asking(host, { stash: info.stash, options })("saving_decoders", {});
    update({ decoderTopic, decoder });
  });
  return (
    <form onSubmit={onSubmit}>
      <label>
        Topics
        <input
          name="topic"
          defaultValue={view.decoder ? view.decoderTopic : topic}
          required
          spellcheck={false}
        />
      </label>
      <label>
        Decoder
        <input
          name="decoder"
          defaultValue={view.decoder}
          list="decoders"
          placeholder="cbor, or <hH:celsius,humidity"
          required
          autocomplete="off"
          spellcheck={false}
        />
      </label>
      <datalist id="decoders">
        {EXAMPLES.map((example) => (
          <option key={example} value={example} />
        ))}
      </datalist>
      {(error ?? saving.error) && <Failure error={error ?? saving.error ?? ""} />}
      {saving.data && (
        <>
          <p>This page now decodes with it. For all other readers:</p>
          <pre>{saving.data}</pre>
        </>
      )}
      <footer>
        <span />
        {saving.data && (
          <>
            <CopyButton label="Copy" text={() => saving.data ?? ""} />
            <button type="button" onClick={() => update({ decoder: "", decoderTopic: "" })}>
              Stop trying
            </button>
          </>
        )}
        <button type="submit" class="primary">
          Try
        </button>
      </footer>
    </form>
  );
}
