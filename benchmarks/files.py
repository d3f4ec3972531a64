"""Compares `dart-exec run` on a file with `Executor.map` on its cells, start-up included."""

import argparse
import subprocess
import sys
from pathlib import Path

import throughput
import workload
from latency import timed

from dart_exec import CodeExecCfg, Executor

WORKERS = 2


def through_the_command(file, field):
    command = [sys.executable, "-m", "dart_exec", "run", file, "--field", field, "--replace"]
    subprocess.run([*command, "-j", str(WORKERS)], stdout=subprocess.DEVNULL, check=True)


def through_the_library(transcripts):
    with Executor(CodeExecCfg(max_n_workers=WORKERS)) as executor:
        for _ in executor.map(transcripts):
            pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--field", default="text", help="the column that holds the transcript")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    transcripts = workload.load(args.file, args.field)
    shares = [
        timed(through_the_library, transcripts) / timed(through_the_command, args.file, args.field)
        for _ in range(args.repeats)
    ]
    print(f"the command's rate over the library's: {throughput.spread(shares)}")


if __name__ == "__main__":
    main()
