import { render } from "preact";
import uplotStyle from "uplot/dist/uPlot.min.css";
import { App } from "./App";
import type { Host } from "./api";
import controls from "./styles/controls.css";
import layout from "./styles/layout.css";
import lists from "./styles/lists.css";
import plots from "./styles/plots.css";

/** Draws in a shadow tree, which keeps a notebook's styles and ours apart. Returns what undoes it. */
export function mount(element: HTMLElement, host: Host): () => void {
  const root = element.attachShadow({ mode: "open" });
  const sheet = new CSSStyleSheet();
  sheet.replaceSync([uplotStyle, layout, controls, lists, plots].join("\n"));
  root.adoptedStyleSheets = [sheet];
  render(<App host={host} />, root);
  return () => render(null, root);
}
