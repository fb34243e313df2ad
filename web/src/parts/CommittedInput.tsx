import { useLayoutEffect, useState } from "preact/hooks";

interface Props {
  label: string;
  example: string;
  value: string;
  commit: (value: string) => void;
}

/** Takes effect on Enter or on leaving it, as a half-typed filter is only an error. */
export function CommittedInput({ label, example, value, commit }: Props) {
  const [draft, setDraft] = useState(value);
  useLayoutEffect(() => setDraft(value), [value]);
  return (
    <label class="field">
      <span>{label}</span>
      <input
        value={draft}
        placeholder={example}
        spellcheck={false}
        autocomplete="off"
        onInput={(event) => setDraft(event.currentTarget.value)}
        onChange={(event) => commit(event.currentTarget.value)}
        onKeyDown={(event) => event.key === "Escape" && setDraft(value)}
      />
    </label>
  );
}
