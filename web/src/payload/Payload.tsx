import { useMemo } from "preact/hooks";
import { causeOf, type Details, messageId, messageKey } from "../api";
import { useExplorer } from "../explorer";
import { counted } from "../format";
import { CopyButton } from "../parts/CopyButton";
import { Failure } from "../parts/Notice";
import { useQuery } from "../query";
import { asHex, asHexDump, asLossyText, asText, fromBase64, imageType } from "./bytes";

const WAYS = { Text: { most: 1 << 20, show: asLossyText }, Hex: { most: 1 << 16, show: asHexDump } };

/** In Base64. */
function usePayload(details: Details, most: number | null) {
  const { ask, revisions } = useExplorer();
  return useQuery([messageId(details), most], revisions.fixed, (signal) =>
    ask("payload", { ...messageKey(details), most }, signal),
  );
}

export function Bytes({ details, way }: { details: Details; way: keyof typeof WAYS }) {
  const { most, show } = WAYS[way];
  const { data = "", error } = usePayload(details, most);
  const text = useMemo(() => show(fromBase64(data).subarray(0, most)), [data, way]);
  if (error) return <Failure error={error} />;
  return (
    <>
      {details.bytes > most && (
        <p class="summary">These are the first {counted(most, "byte")}. Copy and Download give them all.</p>
      )}
      <pre>{text}</pre>
    </>
  );
}

export function Picture({ details, type }: { details: Details; type: string }) {
  const { data, error } = usePayload(details, null);
  if (error) return <Failure error={error} />;
  return data ? <img src={`data:image/${type};base64,${data}`} alt="The payload" /> : null;
}

export function PayloadButtons({
  details,
  onFailure,
}: {
  details: Details;
  onFailure: (cause: string) => void;
}) {
  const { ask } = useExplorer();
  const whole = async () => fromBase64(await ask("payload", { ...messageKey(details), most: null }));

  async function download() {
    const bytes = await whole();
    const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
    const suffix = imageType(details.start) ?? (asText(bytes) === undefined ? "bin" : "txt");
    Object.assign(document.createElement("a"), {
      href,
      download: `payload-${details.seq}.${suffix}`,
    }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  return (
    <>
      <CopyButton label="Copy topic" text={() => details.topic} />
      <CopyButton label="Copy payload" text={() => whole().then((bytes) => asText(bytes) ?? asHex(bytes))} />
      <button type="button" onClick={() => download().catch((error) => onFailure(causeOf(error)))}>
        Download
      </button>
    </>
  );
}
