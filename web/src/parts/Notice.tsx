import type { ComponentChildren } from "preact";

/** What an empty pane says. */
export function Notice({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="notice" role="status">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Failure({ error }: { error: string }) {
  return (
    <p class="failure" role="alert">
      {error}
    </p>
  );
}
