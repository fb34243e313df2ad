import { useLayoutEffect, useRef } from "preact/hooks";
import { IconButton } from "../parts/Icon";
import { Decoder } from "./Decoder";
import { Export } from "./Export";
import { Help } from "./Help";
import { Python } from "./Python";
import { Publish, Replay } from "./Sending";

const TITLES = {
  python: "Copy as Python",
  export: "Export the selection",
  publish: "Publish a message",
  replay: "Replay the selection",
  decoder: "Try a decoder",
  help: "Help",
};

export type DialogName = keyof typeof TITLES;

export function Dialogs({
  name,
  close,
  decoderTopic,
}: {
  name: DialogName | null;
  close: () => void;
  decoderTopic: string;
}) {
  const element = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    if (!name) return;
    element.current?.showModal();
    element.current?.querySelector<HTMLElement>("input, .primary")?.focus();
  }, [name]);
  return (
    <dialog ref={element} aria-label={name ? TITLES[name] : undefined} onClose={close}>
      {name && (
        <header>
          <h2>{TITLES[name]}</h2>
          <IconButton name="close" label="Close" onClick={() => element.current?.close()} />
        </header>
      )}
      {name === "python" && <Python />}
      {name === "decoder" && <Decoder topic={decoderTopic} />}
      {name === "export" && <Export />}
      {name === "publish" && <Publish />}
      {name === "replay" && <Replay />}
      {name === "help" && <Help />}
    </dialog>
  );
}
