"""Compares dart_exec with the usual executors on a JSONL file of transcripts."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

import latency
import throughput
import workload

PARTS = ("compare", "scale", "latency")
LEAST_AGREEMENT = 0.97  # The baselines leak state between transcripts, so a few outputs differ.


def draw(rates, title, path):
    from matplotlib import pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    names = sorted(rates, key=rates.get)
    figure, axes = plt.subplots(figsize=(7, 2.6), layout="constrained")
    colours = ["#1f6feb" if name == "dart_exec" else "#adb5bd" for name in names]
    axes.bar_label(
        axes.barh(names, [rates[n] for n in names], color=colours), fmt="%.0f", padding=3
    )
    axes.set(xlabel="cells a second", title=title)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", help="by default, a small workload of ours")
    parser.add_argument("--contest", action="store_true", help="our workload of long sessions")
    parser.add_argument("--python", help="also run our cells on this interpreter")
    parser.add_argument("--field", default="text", help="the column that holds the transcript")
    parser.add_argument("--rows", type=int, help="only the first ROWS")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--chart", type=Path, help="draw the comparison into this file")
    args = parser.parse_args()
    transcripts = workload.load(args.file, args.field, args.rows)
    if args.contest:
        transcripts = workload.contest(args.rows)
    chart = args.chart and args.chart.absolute()
    summary = f"{len(transcripts)} transcripts, {sum(map(len, transcripts))} cells"
    print(f"{summary}; {os.cpu_count()} cores, Python {platform.python_version()}")

    agreement = 1
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # The baselines run cells unconfined, in the working folder.
        if "compare" in args.parts:
            # Replaying a long session for each of its cells would take ten times as long.
            options = args.workers, args.repeats, args.python, not args.contest
            rates, agreement = throughput.compare(transcripts, *options)
            if chart:
                draw(rates, f"{summary}, {args.workers} workers", chart)
        if "scale" in args.parts:
            throughput.scale(transcripts, args.repeats)
        if "latency" in args.parts:
            latency.report()
    return "The executors' outputs disagree." if agreement < LEAST_AGREEMENT else 0


if __name__ == "__main__":
    sys.exit(main())
