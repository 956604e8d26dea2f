#!/usr/bin/env python3
"""Measure memtrace's own CPU time beside a job: own_cpu.py [--seconds 120] -- JOB...

The job prints a line when it is ready. The figures are shares of one core, for all memtrace's
processes, in the first 30 s and in the seconds after that. The last line printed is JSON.
"""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from meter import Meter
from overhead import OPENING_S

SETTLING_S = 5


def measure(args: argparse.Namespace, pid: int, log: Path) -> dict[str, Any]:
    tracer = subprocess.Popen([args.memtrace, "-p", str(pid), "--json", "--report-file", log])
    try:
        meter = Meter(tracer.pid)
        time.sleep(OPENING_S)
        opening_cpu_s = meter.cpu_s()
        time.sleep(args.seconds)
        cpu_s, memory = meter.cpu_s() - opening_cpu_s, meter.memory()
    finally:
        tracer.send_signal(signal.SIGINT)
        tracer.wait()
    reports = [json.loads(line) for line in log.read_text().splitlines()]
    named = [r for r in reports if r["findings"] and r["findings"][0]["site"]]
    return {
        "opening_cpu_pct": round(100 * opening_cpu_s / OPENING_S, 1),
        "tracer_cpu_pct": round(100 * cpu_s / args.seconds, 2),
        "tracer_mib": memory["tracer_mib"],
        "named_after_s": named[0]["elapsed_s"] if named else None,
        "verdict": reports[-1]["verdict"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--memtrace", default="build/memtrace")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("job", nargs="+")
    args = parser.parse_args()
    with subprocess.Popen(args.job, stdout=subprocess.PIPE, start_new_session=True) as job:
        try:
            if not job.stdout or not job.stdout.readline():
                raise SystemExit("the job ended before it was ready")
            time.sleep(SETTLING_S)
            with tempfile.TemporaryDirectory() as folder:
                print(json.dumps(measure(args, job.pid, Path(folder, "reports"))))
        finally:
            os.killpg(job.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
