interface Props<Name> {
  label: string;
  names: readonly Name[];
  chosen: Name;
  choose: (name: Name) => void;
}

export function Tabs<Name extends string>({ label, names, chosen, choose }: Props<Name>) {
  return (
    <nav class="tabs" aria-label={label}>
      {names.map((name) => (
        <button type="button" key={name} aria-pressed={name === chosen} onClick={() => choose(name)}>
          {name}
        </button>
      ))}
    </nav>
  );
}
