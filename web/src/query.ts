import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { causeOf } from "./api";

export interface Query<T> {
  /** The newest answer, which belongs to an earlier key while `isLoading`. */
  data?: T;
  error?: string;
  isLoading: boolean;
}

interface Request<T> {
  key: string;
  revision: string;
  load: (signal: AbortSignal) => Promise<T>;
}

interface Outcome<T> {
  key?: string;
  data?: T;
  error?: string;
}

/** An outdated request may run this long, so that a dragged cursor shows the states on its way. */
const PATIENCE_MS = 200;
/** A refresh waits this many times as long as the last took, which leaves the processor to the recorder. */
const REST_FACTOR = 6;
const RETRY_MS = 2000;

/** Runs one request at a time: a new key at once, and a new revision of the same key after a rest. */
class Loader<T> {
  private wanted?: Request<T>;
  private running?: { key: string; startedAt: number; controller: AbortController };
  private finished?: { key: string; revision?: string; restsUntil: number };
  private timer?: number;

  constructor(private readonly report: (outcome: Outcome<T>) => void) {}

  want(request: Request<T> | undefined): void {
    this.wanted = request;
    this.advance();
  }

  private advance(): void {
    clearTimeout(this.timer);
    const { wanted, running, finished } = this;
    if (running && running.key === wanted?.key) return;
    const isRefresh = !running && finished && finished.key === wanted?.key;
    if (isRefresh && finished.revision === wanted?.revision) return;
    const notBefore = isRefresh ? finished.restsUntil : running ? running.startedAt + PATIENCE_MS : 0;
    if (wanted && notBefore > performance.now()) {
      this.timer = setTimeout(() => this.advance(), notBefore - performance.now());
      return;
    }
    running?.controller.abort();
    this.running = undefined;
    if (wanted) void this.run(wanted);
  }

  private async run({ key, revision, load }: Request<T>): Promise<void> {
    const running = { key, startedAt: performance.now(), controller: new AbortController() };
    this.running = running;
    const outcome: Outcome<T> = await load(running.controller.signal).then(
      (data) => ({ key, data }),
      (error) => ({ key, error: causeOf(error) }),
    );
    if (this.running !== running) return;
    const now = performance.now();
    const restsUntil = now + REST_FACTOR * (now - running.startedAt);
    this.running = undefined;
    this.finished = outcome.error
      ? { key, restsUntil: restsUntil + RETRY_MS }
      : { key, revision, restsUntil };
    this.report(outcome);
    this.advance();
  }
}

/**
 * `key` is what the user asked for, or null for nothing. `revision` changes when the answer may have.
 * While `isHeld`, nothing runs and the last answer stays.
 */
export function useQuery<T>(
  key: unknown[] | null,
  revision: string,
  load: (signal: AbortSignal) => Promise<T>,
  isHeld = false,
): Query<T> {
  const [outcome, setOutcome] = useState<Outcome<T>>({});
  const [loader] = useState(() => new Loader<T>(setOutcome));
  const wanted = key && JSON.stringify(key);
  useLayoutEffect(() => loader.want(wanted && !isHeld ? { key: wanted, revision, load } : undefined));
  useEffect(() => () => loader.want(undefined), [loader]);
  if (!wanted) return { isLoading: false };
  const isLoading = outcome.key !== wanted;
  return { data: outcome.data, error: isLoading ? undefined : outcome.error, isLoading };
}
