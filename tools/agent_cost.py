#!/usr/bin/env python3
"""Measure the agent beside steady jobs: agent_cost.py [--jobs 50] build/memtrace

Each job is a PyTorch process with three forked workers, in a cgroup to which the agent is
confined. The metrics are fetched every 15 s. CPU time and memory (PSS) are those of all the
agent's processes together. The last line printed is JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from cgroups import Cgroup, own_folder
from meter import Meter

WORKERS, SETTLING_S, SCRAPE_S = 3, 60, 15
JOBS = f"""
import os, sys, time, torch
torch.set_num_threads(1)
for _ in range(int(sys.argv[1])):
    if not os.fork():
        all(os.fork() for _ in range({WORKERS}))
        while True:
            torch.randn(64, 64).tanh().sum()
            time.sleep(1)
"""


def stored_bytes(state: Path) -> int:
    return sum(path.stat().st_size for path in state.rglob("*.mtrace"))


def measure(meter: Meter, url: str, state: Path, seconds: int) -> dict[str, float]:
    time.sleep(SETTLING_S)
    cpu_s, began, stored = meter.cpu_s(), time.monotonic(), stored_bytes(state)
    for _ in range(seconds // SCRAPE_S):
        time.sleep(SCRAPE_S)
        asked = time.monotonic()
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            page = response.read()
        scrape_s = time.monotonic() - asked
    elapsed_s = time.monotonic() - began
    series = dict(line.rsplit(" ", 1) for line in page.decode().splitlines() if line[0] != "#")
    return {
        "processes": sum(int(n) for name, n in series.items() if "memtrace_job_processes" in name),
        "resting_jobs": int(series['memtrace_jobs{state="resting"}']),
        "cpu_pct": round(100 * (meter.cpu_s() - cpu_s) / elapsed_s, 2),
        **meter.memory(),
        "series": len(series),
        "page_bytes": len(page),
        "scrape_ms": round(1000 * scrape_s, 1),
        "recorded_bytes_per_s": round((stored_bytes(state) - stored) / elapsed_s),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("memtrace")
    args = parser.parse_args()
    cgroup = Cgroup(own_folder() / f"memtrace-cost-{os.getpid()}")
    try:
        subprocess.run([*cgroup.prefix, sys.executable, "-c", JOBS, str(args.jobs)], check=True)
        time.sleep(10)
        with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
            flags = ["--config", "/dev/null", "--state-dir", folder, "--listen", "127.0.0.1:0"]
            command = [args.memtrace, "agent", *flags, "--cgroup", str(cgroup.folder)]
            agent = subprocess.Popen(command, stdout=log)
            try:
                while agent.poll() is None and "\n" not in Path(log.name).read_text():
                    time.sleep(0.1)
                port = json.loads(Path(log.name).read_text().splitlines()[0])["port"]
                url = f"http://127.0.0.1:{port}/metrics"
                meter = Meter(agent.pid)
                with meter.watching_peak():
                    print(json.dumps(measure(meter, url, Path(folder), args.seconds)))
            finally:
                agent.terminate()
                agent.wait()
    finally:
        cgroup.remove()


if __name__ == "__main__":
    main()
