import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";

export const KEYS = [
  { key: "/", command: "search", does: "Search the topics" },
  { key: ",", command: "stepBack", does: "Move the cursor to the previous message" },
  { key: ".", command: "stepForward", does: "Move the cursor to the next message" },
  { key: "<", command: "episodeBack", does: "Move it to the previous episode of Where" },
  { key: ">", command: "episodeForward", does: "Move it to the next episode" },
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

/** When the focused element goes, the focus stays in the explorer. A notebook would take the next key as its own. */
export function useKeptFocus(element: RefObject<HTMLElement | null>): void {
  useLayoutEffect(() => {
    const workspace = element.current as HTMLElement;
    let focused: Element | null = null;
    workspace.addEventListener("focusin", (event) => {
      focused = event.target as Element;
    });
    const observer = new MutationObserver(() => {
      if (focused?.isConnected !== false) return;
      focused = null;
      if (document.activeElement === document.body) workspace.focus({ preventScroll: true });
    });
    observer.observe(workspace, { childList: true, subtree: true });
    return () => observer.disconnect();
  }, []);
}
