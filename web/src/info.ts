import { useEffect, useState } from "preact/hooks";
import { asking, causeOf, type Host, type Info } from "./api";

export interface Status {
  info?: Info;
  error?: string;
  /** Rises when what was loaded may be void, as after a restart. */
  epoch: number;
}

const RECORDING_POLL_MS = 400;
const IDLE_POLL_MS = 1500;
const NO_ANSWER_MS = 8000;

/** Polls the back end, one request at a time and only while the page can be seen. */
export function useStatus(host: Host, stash: string | null): Status & { refresh: () => void } {
  const [refreshes, setRefreshes] = useState(0);
  const [status, setStatus] = useState<Status>({ epoch: 0 });
  useEffect(() => {
    const controller = new AbortController();
    let timer: number | undefined;
    const fail = (error: string) => setStatus((earlier) => ({ ...earlier, error }));

    async function poll(isFirst: boolean) {
      let pause = IDLE_POLL_MS;
      if (isFirst || !document.hidden) {
        timer = setTimeout(() => fail(host.noAnswer), NO_ANSWER_MS);
        const info = await asking(host, { stash })("info", {}, controller.signal).catch(causeOf);
        clearTimeout(timer);
        if (controller.signal.aborted) return;
        if (typeof info === "string") fail(info);
        else {
          setStatus(({ info: earlier, error, epoch }) => {
            const isVoid = error !== undefined || info.revision < (earlier?.revision ?? 0);
            return { info, epoch: epoch + Number(isVoid) };
          });
          if (info.is_recording || info.sending?.outcome === null) pause = RECORDING_POLL_MS;
        }
      }
      timer = setTimeout(() => poll(false), pause);
    }

    void poll(true);
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [host, stash, refreshes]);
  return { ...status, refresh: () => setRefreshes((count) => count + 1) };
}
