import { useState } from "preact/hooks";
import type { Details, MessageKey, Pair } from "../api";
import { useExplorer } from "../explorer";
import { counted, dateAndClock } from "../format";
import { Failure, Notice } from "../parts/Notice";
import { Tabs } from "../parts/Tabs";
import { useQuery } from "../query";
import { Fields } from "./Fields";

const TABS = ["Fields", "Text", "Hex", "Properties"] as const;
const BYTES_A_LINE = 8;

const hexBytes = (hex: string): string[] => hex.match(/../g) ?? [];

function asText(hex: string): string {
  return new TextDecoder().decode(Uint8Array.from(hexBytes(hex), (byte) => Number.parseInt(byte, 16)));
}

function asHexDump(hex: string): string {
  const lines = hex.match(new RegExp(`.{1,${2 * BYTES_A_LINE}}`, "g")) ?? [];
  return lines
    .map((line, at) => {
      const bytes = hexBytes(line);
      const letters = String.fromCharCode(...bytes.map((byte) => Number.parseInt(byte, 16)));
      const offset = (at * BYTES_A_LINE).toString(16).padStart(4, "0");
      return `${offset}  ${bytes.join(" ").padEnd(3 * BYTES_A_LINE)} ${letters.replace(/[^ -~]/g, ".")}`;
    })
    .join("\n");
}

function Payload({ details: { hex, bytes }, show }: { details: Details; show: (hex: string) => string }) {
  const isCut = hex.length / 2 < bytes;
  return (
    <>
      <p class="summary">
        {counted(bytes, "byte")}
        {isCut &&
          `, of which these are the first ${(hex.length / 2).toLocaleString("en")}. Export gives them all.`}
      </p>
      <pre>{show(hex)}</pre>
    </>
  );
}

function Properties({ details }: { details: Details }) {
  const groups: [string, Pair[]][] = [
    ["Delivery", [["seq", String(details.seq)], ...details.facts]],
    ["Publisher", details.publisher],
    ["MQTT 5 properties", details.properties],
    ["User properties", details.user_properties],
  ];
  return (
    <table>
      {groups.map(([heading, pairs]) => (
        <tbody key={heading}>
          <tr>
            <th colSpan={2}>
              {heading} {pairs.length === 0 && <span class="faint">none recorded</span>}
            </th>
          </tr>
          {pairs.map(([name, value]) => (
            <tr key={`${name}:${value}`}>
              <td>{name}</td>
              <td class="value">{value}</td>
            </tr>
          ))}
        </tbody>
      ))}
    </table>
  );
}

export function MessageDetails({ message, onChart }: { message?: MessageKey; onChart: () => void }) {
  const { ask, revisions } = useExplorer();
  const [tab, setTab] = useState<(typeof TABS)[number]>("Fields");
  const query = useQuery(message ? [message.seq] : null, revisions.fixed, (signal) => {
    const { topic, time, seq } = message as MessageKey;
    return ask("details", { topic, time, seq }, signal);
  });
  const details = query.data;
  return (
    <section class="details" aria-label="Message" aria-busy={query.isLoading}>
      <div class="bar">
        <Tabs label="Parts of the message" names={TABS} chosen={tab} choose={setTab} />
      </div>
      {query.error ? (
        <Failure error={query.error} />
      ) : !details ? (
        <Notice title={message ? "Loading…" : "No message is chosen"}>
          {!message && "Choose a topic or a message."}
        </Notice>
      ) : (
        <div class="scrolling">
          <h2>{details.topic}</h2>
          <p class="summary">
            {dateAndClock(details.time)} {details.is_retained && <span class="tag">retained</span>}{" "}
            {details.is_denied && <span class="tag danger">denied</span>}
          </p>
          {tab === "Fields" && <Fields details={details} onChart={onChart} />}
          {tab === "Text" && <Payload details={details} show={asText} />}
          {tab === "Hex" && <Payload details={details} show={asHexDump} />}
          {tab === "Properties" && <Properties details={details} />}
        </div>
      )}
    </section>
  );
}
