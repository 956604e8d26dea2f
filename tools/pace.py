#!/usr/bin/env python3
"""Measure a job's steps per second with and without memtrace, where it can have no twin.

    pace.py [--memtrace build/memtrace] [--seconds 120] -- JOB... {counter}

The job writes its step count as the first 8 bytes of the file {counter}. This sees every cost,
on a GPU or across ranks, but also all of the machine's noise: `untraced_drift_pct` is how much
the pace differed before and after.

`own_time_slowdown_pct` is free of that drift. After the other figures, all of memtrace's processes
are stopped and continued in turns of a second, and each traced turn is compared with its two
neighbours. That shows what memtrace's own CPU time costs, but not the probes, which stay on.
`null_slowdown_pct` is the same without memtrace. Margins are half the width of a 95% interval.
The last line printed is JSON.
"""

import argparse
import contextlib
import json
import signal
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from intervals import margin
from meter import Meter
from overhead import CALIBRATION_S, OPENING_S

TURN_S = 1


def steps(counter: Path) -> int:
    count: int = struct.unpack("qd", counter.read_bytes())[0]
    return count


def pace(counter: Path, seconds: float) -> float:
    before, began = steps(counter), time.monotonic()
    time.sleep(seconds)
    return (steps(counter) - before) / (time.monotonic() - began)


def alternate(counter: Path, processes: list[psutil.Process], seconds: float) -> list[float]:
    """Return how much slower each turn with those processes was than its neighbours without."""
    paces = []
    try:
        for turn in range(int(seconds / TURN_S) | 1):
            signal_all(processes, signal.SIGCONT if turn % 2 else signal.SIGSTOP)
            paces.append(pace(counter, TURN_S))
    finally:
        signal_all(processes, signal.SIGCONT)
    return [1 - 2 * on / (a + b) for a, on, b in zip(paces[::2], paces[1::2], paces[2::2])]


def signal_all(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def with_margin(name: str, shares: list[float]) -> dict[str, float]:
    mean = statistics.mean(shares)
    return {
        f"{name}_pct": round(100 * mean, 2),
        f"{name}_margin_pct": round(100 * margin(shares), 2),
    }


def measure(
    args: argparse.Namespace, job: "subprocess.Popen[bytes]", folder: Path
) -> dict[str, Any]:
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
        reports = [json.loads(line) for line in log.read_text().splitlines()]
        turns = alternate(counter, meter.processes(), args.seconds)
    finally:
        tracer.send_signal(signal.SIGINT)
        tracer.wait()
    after = pace(counter, CALIBRATION_S)
    null_turns = alternate(counter, [], args.seconds)
    untraced = (before + after) / 2
    early = [report["overhead"] for report in reports if report["elapsed_s"] < OPENING_S + 1][-1]
    late = reports[-1]["overhead"]
    named = [r for r in reports if r["findings"] and r["findings"][0]["site"]]
    return {
        "untraced_steps_per_s": round(untraced, 1),
        "untraced_drift_pct": round(100 * abs(after - before) / untraced, 2),
        "opening_lost_s": round((1 - opening / untraced) * OPENING_S, 2),
        "slowdown_pct": round(100 * (untraced / sustained - 1), 2),
        **with_margin("own_time_slowdown", turns),
        **with_margin("null_slowdown", null_turns),
        "own_estimate_opening_s": early["lost_s"],
        "own_estimate_pct": round(
            100 * (late["lost_s"] - early["lost_s"]) / (late["running_s"] - early["running_s"]), 2
        ),
        "tracer_cpu_pct": round(100 * tracer_cpu_s / args.seconds, 2),
        **memory,
        "named_after_s": named[0]["elapsed_s"] if named else None,
        "site": named[-1]["findings"][0]["site"] if named else None,
    }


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
            result = measure(args, job, Path(folder))
        finally:
            job.terminate()
            job.wait()
    print(json.dumps(result))


if __name__ == "__main__":
    main()
