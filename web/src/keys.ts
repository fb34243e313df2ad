import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";

export const KEYS = [
  { key: "/", command: "search", does: "Search the topics" },
  { key: ",", command: "stepBack", does: "Move the cursor to the previous message" },
  { key: ".", command: "stepForward", does: "Move the cursor to the next message" },
  { key: "l", command: "toEnd", does: "Go live, or to the end of the recording" },
  { key: "m", command: "toggleMark", does: "Mark this moment, to see what changes from it" },
  { key: "+", command: "zoomIn", does: "Zoom in around the cursor" },
  { key: "-", command: "zoomOut", does: "Zoom out" },
  { key: "0", command: "showAll", does: "Show the whole recording" },
  { key: "?", command: "help", does: "Show this help" },
] as const;

type Commands = Record<(typeof KEYS)[number]["command"], () => void>;

const TAKES_TEXT = "input:not([type=range], [type=checkbox]), textarea, select, dialog *";

export function useKeys(
  element: RefObject<HTMLElement | null>,
  isWholePage: boolean,
  commands: Commands,
): void {
  useLayoutEffect(() => {
    function run(event: KeyboardEvent) {
      const command = KEYS.find(({ key }) => key === event.key)?.command;
      const [target] = event.composedPath();
      const isTyping = target instanceof Element && target.matches(TAKES_TEXT);
      if (!command || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      commands[command]();
    }
    const scope = isWholePage ? document.body : element.current;
    scope?.addEventListener("keydown", run);
    return () => scope?.removeEventListener("keydown", run);
  });
}
