import type { Render } from "@anywidget/types";
import type { Host, Reply } from "./api";
import { mount } from "./mount";

const render: Render<{ height: number }> = ({ model, el }) => {
  // Every view of the widget hears every reply.
  const viewId = crypto.getRandomValues(new Uint32Array(2)).join("-");
  const waiting = new Map<string, (reply: Reply) => void>();
  let sent = 0;

  function receive(reply: Reply & { id: string }) {
    waiting.get(reply.id)?.(reply);
    waiting.delete(reply.id);
  }

  const host: Host = {
    send: (request, signal) =>
      new Promise((resolve) => {
        const id = `${viewId}-${sent++}`;
        waiting.set(id, resolve);
        signal?.addEventListener("abort", () => waiting.delete(id) && model.send({ id }));
        model.send({ id, ...request });
      }),
    get: (name, given, scope, signal) =>
      host.send({ method: "api", arguments: { name, arguments: given, ...scope } }, signal),
    deliver: (file) => `${file}, in the notebook's working folder`,
    noAnswer:
      "The kernel does not answer. Wait for the running cell, or after a restart run this cell again.",
    isWholePage: false,
  };

  const frame = el.appendChild(document.createElement("div"));
  const resize = () => frame.style.setProperty("height", `${model.get("height")}px`);
  // Keeps JupyterLab from taking our keys as its commands.
  frame.dataset.lmSuppressShortcuts = "true";
  frame.addEventListener("keydown", (event) => event.stopPropagation());
  Object.assign(frame.style, { resize: "vertical", overflow: "hidden", minHeight: "320px" });
  resize();
  model.on("change:height", resize);
  model.on("msg:custom", receive);
  const unmount = mount(frame, host);
  return () => {
    unmount();
    model.off("change:height", resize);
    model.off("msg:custom", receive);
  };
};

export default { render };
