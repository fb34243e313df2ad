export const MILLISECOND = 1000;
export const SECOND = 1000 * MILLISECOND;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const UNITS: [number, string][] = [
  [DAY, "d"],
  [HOUR, "h"],
  [MINUTE, "min"],
  [SECOND, "s"],
  [MILLISECOND, "ms"],
];

const whole = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 });

export function counted(count: number, noun: string): string {
  return `${whole.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** A payload for a narrow column: JSON without its outer braces and the quotes around plain names. */
export function compact(payload: string): string {
  const members = /^(?:[a-z]+: )?\{(".*?)\}?$/s.exec(payload)?.[1];
  return members?.replace(/"([\w.-]+)":\s*|("(?:\\.|[^"\\])*")|,\s*/g, respaced) ?? payload;
}

const respaced = (_: string, name?: string, text?: string) => text ?? (name ? `${name}: ` : ", ");

export function duration(span: number): string {
  const [size, unit] = UNITS.find(([size]) => span >= (size > SECOND ? 2 : 1) * size) ?? [MILLISECOND, "ms"];
  return `${whole.format(Math.floor(Math.max(0, span) / size))} ${unit}`;
}

export function rate(perSecond: number): string {
  if (perSecond === 0) return "0";
  const [size, unit] = UNITS.slice(0, -1).findLast(([size]) => perSecond * size >= 0.95 * SECOND) ?? [
    DAY,
    "d",
  ];
  return `${brief.format((perSecond * size) / SECOND)}/${unit}`;
}
