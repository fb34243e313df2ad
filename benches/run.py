"""`make bench`: prints the figures of `docs/performance.md`. Nothing else should run meanwhile."""

import argparse

from harness import Report


def all_parts():
    # Each measured process imports this file, and must not carry the other parts' libraries in its memory.
    import acknowledging
    import archives
    import decoding
    import exploring
    import forwarding
    import growth
    import indexed
    import questions
    import reading
    import recording
    import serving
    import small_machine
    import timing
    import waiting

    return {
        "record": recording.from_a_packet_source,
        "conditions": recording.under_other_conditions,
        "mosquitto": recording.through_mosquitto,
        "broker": recording.in_the_embedded_broker,
        "lossless": acknowledging.highest_rate_without_loss,
        "waits": acknowledging.longest_waits,
        "beside": waiting.longest_reads,
        "replay": timing.replay,
        "forward": forwarding.over_a_slow_link,
        "latency": timing.latency,
        "read": reading.reads,
        "values": decoding.values,
        **indexed.PARTS,
        "questions": questions.questions,
        "decoders": questions.decoders,
        "dashboards": serving.dashboards,
        "alarms": serving.alarms,
        "bucket": archives.in_a_bucket,
        "growth": growth.by_topic,
        "large": growth.large_payloads,
        "explore": exploring.stored,
        "explore-live": exploring.live,
        "memory": reading.memory,
        "disk": reading.disk,
        "rest": timing.at_rest,
        **small_machine.PARTS,
    }


def draw(rows, path):
    from matplotlib import pyplot, ticker

    figure, axes = pyplot.subplots(1, 2, figsize=(9, 2), sharex=True, sharey=True, layout="constrained")
    for qos, ax in enumerate(axes):
        found = [row for row in rows if row[0] == f"Record, QoS {qos}"]
        names, rates = (
            [*(row[2].replace("`", "") for row in found), "mqttstash"],
            [*(row[3] for row in found), found[0][1]],
        )
        bars = ax.barh(names, rates, color=["#9aa5b1", "#9aa5b1", "#1f77b4"])
        ax.bar_label(bars, [f"{rate / 1000:,.0f}k" for rate in rates], padding=3)
        ax.set_title(f"Messages recorded per second, QoS {qos}", loc="left", fontsize="medium")
        ax.xaxis.set_major_locator(ticker.NullLocator())
        ax.margins(x=0.15)
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parts = all_parts()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all of {', '.join(parts)}")
    parser.add_argument("--runs", type=int, default=3, help="how many runs each median is taken of")
    parser.add_argument("--chart", help="draw the recording rates into this file")
    arguments = parser.parse_args()
    report = Report(arguments.runs)
    print("| Work | mqttstash | Peer | Ratio |\n|---|---|---|---|")
    for part in arguments.parts or parts:
        parts[part](report)
    print("", *report.misses, sep="\n")
    if arguments.chart:
        draw(report.rows, arguments.chart)
