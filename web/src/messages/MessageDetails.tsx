import { useState } from "preact/hooks";
import { type Details, type MessageKey, messageId, messageKey, type Pair } from "../api";
import { useExplorer } from "../explorer";
import { counted } from "../format";
import { Failure, Notice } from "../parts/Notice";
import { Tabs } from "../parts/Tabs";
import { imageType } from "../payload/bytes";
import { Outline } from "../payload/Outline";
import { Bytes, PayloadButtons, Picture } from "../payload/Payload";
import { useQuery } from "../query";
import { DETAIL_TABS } from "../view";
import { Fields } from "./Fields";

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

function Heading({ details, tryDecoder }: { details: Details; tryDecoder: (topic: string) => void }) {
  const { zone, view } = useExplorer();
  const [failure, setFailure] = useState<string>();
  return (
    <header>
      <h2>{details.topic}</h2>
      <p class="summary">
        {zone.dateAndClock(details.time)}, {counted(details.bytes, "byte")}{" "}
        {details.is_retained && (
          <span class="tag">{details.is_snapshot ? "retained, age unknown" : "retained"}</span>
        )}{" "}
        {details.is_denied && <span class="tag danger">denied</span>}
      </p>
      <div class="small-buttons">
        <PayloadButtons details={details} onFailure={setFailure} />
        <button type="button" aria-pressed={view.decoder !== ""} onClick={() => tryDecoder(details.topic)}>
          Try a decoder
        </button>
      </div>
      {failure && <Failure error={failure} />}
    </header>
  );
}

export function MessageDetails({
  message,
  tryDecoder,
}: {
  message?: MessageKey;
  tryDecoder: (topic: string) => void;
}) {
  const { ask, view, update, revisions } = useExplorer();
  const query = useQuery(message ? [messageId(message)] : null, revisions.fixed, (signal) =>
    ask("details", messageKey(message as MessageKey), signal),
  );
  const [details, tab] = [query.data, view.detailTab];
  const image = details && imageType(details.start);
  return (
    <section class="details" aria-label="Message" aria-busy={query.isLoading}>
      <div class="bar">
        <Tabs
          label="Parts of the message"
          names={DETAIL_TABS}
          chosen={tab}
          choose={(detailTab) => update({ detailTab })}
        />
      </div>
      {query.error ? (
        <Failure error={query.error} />
      ) : !details ? (
        <Notice title={message ? "Loading…" : "No message is chosen"}>
          {!message && "Choose a topic or a message."}
        </Notice>
      ) : (
        <div class="scrolling" data-tab={tab}>
          <Heading {...{ details, tryDecoder }} />
          {tab === "Fields" &&
            (image ? <Picture details={details} type={image} /> : <Fields details={details} />)}
          {tab === "Tree" && <Outline details={details} />}
          {(tab === "Text" || tab === "Hex") && <Bytes details={details} way={tab} />}
          {tab === "Properties" && <Properties details={details} />}
        </div>
      )}
    </section>
  );
}
