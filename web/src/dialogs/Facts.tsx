import type { Explorer } from "../explorer";

/** One without a value is left out. */
export type Fact = [name: string, value: string | null];

export function selectionFacts({ selection, zone }: Explorer): Fact[] {
  const { filter, where, node, is_branch, since, until } = selection;
  const branch = `${node}/#${filter ? `, matching ${filter}` : ""}`;
  const shown = (time: number) => `${zone.dateAndClock(time)} ${zone.offsetName(time)}`;
  return [
    ["Topics", node === null ? (filter ?? "all") : is_branch ? branch : node],
    ["Where", where],
    ["From", since === null ? "the first message" : shown(since)],
    ["To", until === null ? "the last message" : shown(until)],
  ];
}

export function Facts({ facts }: { facts: Fact[] }) {
  return (
    <table>
      <tbody>
        {facts.map(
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
