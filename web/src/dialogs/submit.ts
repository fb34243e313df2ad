import type { TargetedSubmitEvent } from "preact";
import { useState } from "preact/hooks";
import { causeOf } from "../api";

/** Runs `work` on a form's entries when it is submitted, once at a time. */
export function useSubmit(work: (entry: (name: string) => string) => Promise<void>) {
  const [state, setState] = useState<{ isBusy?: boolean; error?: string }>({});
  function onSubmit(event: TargetedSubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    if (state.isBusy) return;
    const entries = new FormData(event.currentTarget);
    setState({ isBusy: true });
    work((name) => String(entries.get(name) ?? "")).then(
      () => setState({}),
      (error) => setState({ error: causeOf(error) }),
    );
  }
  return { ...state, onSubmit };
}
