import { DAY, HOUR, MILLISECOND, MINUTE, SECOND } from "./format";

export const BROWSER_ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone;

export function isZone(name: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat("en", { timeZone: name }));
  } catch {
    return false;
  }
}

/** No clock changes within one of these. */
const SLOT = 15 * MINUTE;
const TYPED = /^(?:(\d{4}-\d\d-\d\d)(?:[ T]|$))?(?:(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,3}))?)?)?$/;

/** Times on one zone's wall clock, which counts as UTC's would. */
export class Zone {
  private readonly offsetNames: Intl.DateTimeFormat;
  private readonly offsets = new Map<number, number>();

  constructor(readonly name: string) {
    this.offsetNames = new Intl.DateTimeFormat("en", { timeZone: name, timeZoneName: "longOffset" });
  }

  /** As `UTC+01:00`. */
  offsetName(time: number): string {
    const parts = this.offsetNames.formatToParts(time / MILLISECOND);
    return (parts.find((part) => part.type === "timeZoneName")?.value ?? "").replace("GMT", "UTC");
  }

  private offset(time: number): number {
    const slot = Math.floor(time / SLOT);
    if (!this.offsets.has(slot)) {
      const [, sign, hours = 0, minutes = 0] = /([-+])(\d+):(\d+)/.exec(this.offsetName(time)) ?? [];
      if (this.offsets.size > 10_000) this.offsets.clear();
      this.offsets.set(slot, (sign === "-" ? -1 : 1) * (Number(hours) * HOUR + Number(minutes) * MINUTE));
    }
    return this.offsets.get(slot) ?? 0;
  }

  /** When the clock shows `wall`: twice on the night that it goes back, and never where it skips ahead. */
  private instants(wall: number): number[] {
    const candidates = new Set([wall - this.offset(wall - DAY), wall - this.offset(wall + DAY)]);
    return [...candidates].filter((time) => time + this.offset(time) === wall);
  }

  dateAndClock(time: number): string {
    return new Date(Math.floor((time + this.offset(time)) / MILLISECOND))
      .toISOString()
      .slice(0, -1)
      .replace("T", " ");
  }

  date(time: number): string {
    return this.dateAndClock(time).slice(0, 10);
  }

  /** The clock alone if all of `among` are on one day. */
  brief(time: number, among: number[]): string {
    return this.dateAndClock(time).slice(
      among.every((other) => this.date(other) === this.date(time)) ? 11 : 0,
    );
  }

  /** The time that was typed, or what is wrong with it. `near` gives a missing date, and decides a repeated hour. */
  parse(text: string, near: number): number | string {
    const parts = text ? TYPED.exec(text) : null;
    if (!parts) return `Write a time like ${this.dateAndClock(near)}`;
    const [, date = this.date(near), hour = "0", minute = "00", second = "00", fraction = ""] = parts;
    const iso = `${date}T${hour.padStart(2, "0")}:${minute}:${second}.${fraction.padEnd(3, "0")}Z`;
    const wall = new Date(iso);
    if (wall.toJSON() !== iso) return `There is no ${text}`;
    const [time] = this.instants(wall.getTime() * MILLISECOND).sort(
      (one, other) => Math.abs(one - near) - Math.abs(other - near),
    );
    return time ?? `The clock skips ${text} in ${this.name}`;
  }

  /** The times at which the clock shows a multiple of `step`. */
  roundTimes(since: number, until: number, step: number): number[] {
    const offset = this.offset(since);
    const first = Math.ceil((since + offset) / step) * step;
    const walls = Array.from({ length: Math.ceil((until - since) / step) + 1 }, (_, at) => first + at * step);
    const times = walls.flatMap((wall) => (step <= HOUR ? wall - offset : this.instants(wall).slice(0, 1)));
    return times.filter((time) => time <= until);
  }

  /** An axis's labels. The first, and each that begins a day, has the date below it. */
  tickLabels(times: number[], step: number): string[] {
    const stamps = times.map((time) => this.dateAndClock(time));
    return stamps.map((stamp, at) => {
      const date = stamp.slice(0, 10);
      if (step >= DAY) return date;
      const label = stamp.slice(11, step >= MINUTE ? 16 : step >= SECOND ? 19 : 23);
      return stamps[at - 1]?.startsWith(date) ? label : `${label}\n${date}`;
    });
  }
}
