import { useEffect, useState } from "preact/hooks";
import { causeOf } from "../api";

async function copy(text: string, beside: HTMLElement): Promise<void> {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that came unencrypted from another machine has only this way.
  const area = Object.assign(document.createElement("textarea"), { value: text });
  beside.after(area);
  area.select();
  document.execCommand("copy");
  area.remove();
  beside.focus();
}

interface Props {
  label: string;
  text: () => string | Promise<string>;
  isPrimary?: boolean;
}

export function CopyButton({ label, text, isPrimary }: Props) {
  const [outcome, setOutcome] = useState<{ label: string; cause?: string }>();
  useEffect(() => {
    const timer = setTimeout(() => setOutcome(undefined), 3000);
    return () => clearTimeout(timer);
  }, [outcome]);
  return (
    <button
      type="button"
      class={isPrimary ? "primary" : undefined}
      title={outcome?.cause}
      onClick={({ currentTarget }) =>
        Promise.resolve(text())
          .then((whole) => copy(whole, currentTarget))
          .then(
            () => setOutcome({ label: "Copied" }),
            (error) => setOutcome({ label: "Not copied", cause: causeOf(error) }),
          )
      }
    >
      {outcome?.label ?? label}
    </button>
  );
}
