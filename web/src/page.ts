import type { Host } from "./api";
import { mount } from "./mount";

const token = new URLSearchParams({ token: new URLSearchParams(location.search).get("token") ?? "" });
const noAnswer =
  "mqttstash does not answer. If it has stopped, start it again: this page will go on by itself.";

const host: Host = {
  async send(request, signal) {
    try {
      const response = await fetch(`ask?${token}`, { method: "POST", body: JSON.stringify(request), signal });
      return response.ok ? await response.json() : { error: await response.text() };
    } catch {
      return { error: noAnswer };
    }
  },
  async get(name, given, { stash, options }, signal) {
    const isOfStore = name === "alarms";
    const parameters = new URLSearchParams(token);
    const decode = options?.decode ? { decode: JSON.stringify(options.decode) } : {};
    for (const [key, value] of Object.entries(isOfStore ? given : { ...given, ...decode, tz: options?.tz })) {
      for (const one of [value ?? ""].flat()) parameters.append(key, String(one));
    }
    const path = isOfStore ? name : `stashes/${encodeURIComponent(stash ?? "")}/${name}`;
    try {
      const response = await fetch(`api/v1/${path}?${parameters}`, { signal });
      const [rows, notes] = [
        await response.json(),
        JSON.parse(response.headers.get("Mqttstash-Notes") ?? "[]"),
      ];
      return response.ok ? { result: { rows, notes } } : { error: rows.message };
    } catch {
      return { error: noAnswer };
    }
  },
  deliver(file) {
    Object.assign(document.createElement("a"), { href: `exports/${file}?${token}`, download: file }).click();
    return `${file}, among your downloads`;
  },
  noAnswer,
  isWholePage: true,
};

Object.assign(document.body.style, { margin: "0", height: "100dvh" });
mount(document.body, host);
