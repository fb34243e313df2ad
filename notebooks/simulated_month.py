"""March 2026 in a simulated press shop in Berlin, minute by minute, with what really happened beside what was sent."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

ZONE, MINUTE = ZoneInfo("Europe/Berlin"), timedelta(minutes=1)
START, END = (datetime(2026, month, 1, 6, tzinfo=ZONE).astimezone(UTC) for month in (3, 4))
KILOWATTS = {"running": 42, "setup": 12, "stopped": 3}


def _during(day, hour, minutes):
    first = (datetime(2026, 3, day, hour, tzinfo=ZONE) - START) // MINUTE
    return range(first, first + minutes)


# Nothing arrives from anywhere; one press's status sensor is dead; a meter starts anew; another sends 0 for a while.
OUTAGE, DEAD_SENSOR = _during(11, 15, 150), {"press2": _during(18, 1, 900)}
RESETS, DIPS = {"press1": _during(9, 10, 1), "press3": _during(29, 4, 1)}, {"press2": _during(24, 8, 40)}


def _shift_of(time):
    on_wall = time.astimezone(ZONE).replace(tzinfo=None, minute=0)
    return (on_wall - timedelta(hours=(on_wall.hour - 6) % 8)).replace(tzinfo=ZONE)


class Month:
    def __init__(self):
        self.messages = []
        self.watt_hours = Counter()
        """By press and the start of the shift."""
        self.minutes = Counter()
        """By press and state, which is None where nobody could know it."""
        self.stops = []
        """Each one's duration, press and start."""
        for seed in (1, 2, 3):
            self._run(f"press{seed}", random.Random(seed))
        self.messages.sort(key=lambda message: message["time"])

    def _send(self, time, topic, **fields):
        self.messages.append({"time": time, "topic": f"shop/{topic}", "payload": json.dumps(fields)})

    def _run(self, press, chance):
        states, count, meter = [], (END - START) // MINUTE, chance.randrange(10**6, 10**7)
        while len(states) < count:
            states += ["running"] * round(chance.expovariate(1 / 200) + 1)
            states += [chance.choice(["setup", "stopped"])] * round(chance.lognormvariate(3, 1) + 1)
        self._send(START - timedelta(seconds=1), f"{press}/meter", energy=meter)
        for minute, state in enumerate(states[:count]):
            time, used = START + minute * MINUTE, round(KILOWATTS[state] * chance.gauss(1000, 30) / 60)
            meter = used + (0 if minute in RESETS.get(press, ()) else meter)
            self.watt_hours[press, _shift_of(time)] += used
            if minute not in OUTAGE:
                shown = 0 if minute in DIPS.get(press, ()) else meter
                self._send(time + timedelta(seconds=59), f"{press}/meter", energy=shown)
            if minute in OUTAGE or minute in DEAD_SENSOR.get(press, ()):
                states[minute] = None
            else:
                self._send(time, f"{press}/state", status=state)
        time = START
        for state, run in groupby(states[:count]):
            length = len(list(run))
            self.minutes[press, state] += length
            self.stops += [(length * MINUTE, press, time)] if state == "stopped" else []
            time += length * MINUTE
