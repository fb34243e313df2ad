import { KEYS } from "../keys";

export function Help() {
  return (
    <>
      <p>
        Click the timeline or a chart to move the cursor: the tree then shows every topic as it was at that
        moment. Drag across either to zoom in, and double-click to zoom out.
      </p>
      <p>
        <b>Where</b> is a condition on a message's fields, like <code>celsius &gt; 80 and state = 'RUN'</code>
        . It narrows the messages, the timeline and exports, and the times in which it held are bands on the
        timeline.
      </p>
      <table>
        <tbody>
          <tr>
            <td>
              <kbd>Arrows</kbd>
            </td>
            <td>Move through the tree or a list, open and close branches, or slide the cursor</td>
          </tr>
          <tr>
            <td>
              <kbd>#</kbd>
            </td>
            <td>In the tree, choose between a topic and its whole branch</td>
          </tr>
          {KEYS.map(({ key, does }) => (
            <tr key={key}>
              <td>
                <kbd>{key}</kbd>
              </td>
              <td>{does}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}
