import { useExplorer } from "../explorer";
import { dateAndClock } from "../format";

export function SelectionSummary() {
  const { filter, where, node, is_branch, since, until } = useExplorer().selection;
  const branch = `${node}/#${filter ? `, matching ${filter}` : ""}`;
  const lines = [
    ["Topics", node === null ? (filter ?? "all") : is_branch ? branch : node],
    ["Where", where],
    ["From", since === null ? "the first message" : dateAndClock(since)],
    ["To", until === null ? "the last message" : dateAndClock(until)],
  ];
  return (
    <table>
      <tbody>
        {lines.map(
          ([name, value]) =>
            value !== null && (
              <tr key={name}>
                <td class="faint">{name}</td>
                <td>{value}</td>
              </tr>
            ),
        )}
      </tbody>
    </table>
  );
}
