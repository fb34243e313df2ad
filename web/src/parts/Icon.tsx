const PATHS = {
  chevron: "M6 4l4 4-4 4",
  left: "M10 4L6 8l4 4",
  close: "M4 4l8 8M12 4l-8 8",
  back: "M4 3.5v9M12 3.5L7 8l5 4.5",
  forward: "M12 3.5v9M4 3.5L9 8l-5 4.5",
  chart: "M2 11l4-6 4 5 4-7",
  minus: "M3.5 8h9",
  plus: "M3.5 8h9M8 3.5v9",
};

/** Drawn by us, since fonts differ in which symbols they have. */
export function Icon({ name }: { name: keyof typeof PATHS }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

interface Props {
  name: keyof typeof PATHS;
  label: string;
  shortcut?: string;
  onClick: () => void;
}

export function IconButton({ name, label, shortcut, onClick }: Props) {
  const title = shortcut ? `${label} (${shortcut})` : label;
  return (
    <button type="button" class="icon-button" aria-label={label} title={title} onClick={onClick}>
      <Icon name={name} />
    </button>
  );
}
