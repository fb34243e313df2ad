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

/** In the browser's time zone, as `2026-03-01T14:05:09.250`. */
export function localIso(time: number): string {
  const date = new Date(Math.floor(time / MILLISECOND));
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, -1);
}

export const clock = (time: number): string => localIso(time).slice(11);
export const dateAndClock = (time: number): string => localIso(time).replace("T", " ");

export function zone(time: number): string {
  const parts = new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(time / MILLISECOND);
  return parts.find((part) => part.type === "timeZoneName")?.value ?? "";
}

/** An axis's labels. The first, and each that begins a day, has the date below it. */
export function tickLabels(times: number[], step: number): string[] {
  const stamps = times.map(localIso);
  return stamps.map((stamp, at) => {
    const date = stamp.slice(0, 10);
    if (step >= DAY) return date;
    const label = stamp.slice(11, step >= MINUTE ? 16 : step >= SECOND ? 19 : 23);
    return stamps[at - 1]?.startsWith(date) ? label : `${label}\n${date}`;
  });
}
