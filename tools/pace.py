#!/usr/bin/env python3
"""Measure a job's steps per second with and without memtrace, where it can have no twin.

    pace.py [--memtrace build/memtrace] [--seconds 120] -- JOB... {counter}

The job writes its step count as the first 8 bytes of the file {counter}. This sees every cost,
on a GPU or across ranks, but also all of the machine's noise: `untraced_drift_pct` is how much
the pace differed before and after. The last line printed is JSON.
"""

import argparse
import json
import signal
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from meter import Meter
from overhead import CALIBRATION_S, OPENING_S


def steps(counter: Path) -> int:
    count: int = struct.unpack("qd", counter.read_bytes())[0]
    return count


def pace(counter: Path, seconds: float) -> float:
    before = steps(counter)
    time.sleep(seconds)
    return (steps(counter) - before) / seconds


def measure(args: argparse.Namespace, job: "subprocess.Popen[bytes]", folder: Path) -> None:
    counter, log = folder / "counter", folder / "reports"
    while steps(counter) < 500:
        if job.poll() is not None:
            raise SystemExit(f"the job ended with status {job.returncode}")
        time.sleep(0.5)
    before = pace(counter, CALIBRATION_S)
    tracer = subprocess.Popen([args.memtrace, "-p", str(job.pid), "--json", "--report-file", log])
    try:
        meter = Meter(tracer.pid)
        with meter.watching_peak():
            opening = pace(counter, OPENING_S)
            opening_cpu_s = meter.cpu_s()
            sustained = pace(counter, args.seconds)
        tracer_cpu_s = meter.cpu_s() - opening_cpu_s
        memory = meter.memory()
    finally:
        tracer.send_signal(signal.SIGINT)
        tracer.wait()
    after = pace(counter, CALIBRATION_S)
    untraced = (before + after) / 2
    reports = [json.loads(line) for line in log.read_text().splitlines()]
    early = [report["overhead"] for report in reports if report["elapsed_s"] < OPENING_S + 1][-1]
    late = reports[-1]["overhead"]
    named = [r for r in reports if r["findings"] and r["findings"][0]["site"]]
    result = {
        "untraced_steps_per_s": round(untraced, 1),
        "untraced_drift_pct": round(100 * abs(after - before) / untraced, 2),
        "opening_lost_s": round((1 - opening / untraced) * OPENING_S, 2),
        "slowdown_pct": round(100 * (untraced / sustained - 1), 2),
        "own_estimate_opening_s": early["lost_s"],
        "own_estimate_pct": round(
            100 * (late["lost_s"] - early["lost_s"]) / (late["running_s"] - early["running_s"]), 2
        ),
        "tracer_cpu_pct": round(100 * tracer_cpu_s / args.seconds, 1),
        **memory,
        "named_after_s": named[0]["elapsed_s"] if named else None,
        "site": named[-1]["findings"][0]["site"] if named else None,
    }
    print(json.dumps(result))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--memtrace", default="build/memtrace")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("job", nargs="+")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counter = Path(folder, "counter")
        counter.write_bytes(bytes(16))
        command = [word.replace("{counter}", str(counter)) for word in args.job]
        job = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            measure(args, job, Path(folder))
        finally:
            job.terminate()
            job.wait()


if __name__ == "__main__":
    main()
