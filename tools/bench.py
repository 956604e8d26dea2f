#!/usr/bin/env python3
"""Put memtrace beside BCC memleak, memray and heaptrack: bench.py [PART...]

    slowdown    the peers and --exact, on both models of overhead.py, by steps before and during
    sustained   memtrace's own, by overhead.py, over long enough to be clear of the noise
    answers     which leaking workloads each peer diagnoses, and after how long
    score       the same for memtrace, by score.py

A peer gives no verdict, kind or rate, so it only has to rank the guilty line first, or where a
workload has none, the guilty native code. It is attached to the process that grows, while it
grows, for 10 s. If that fails and it can name Python lines at all, it gets another 30 s.
"""

import argparse
import concurrent.futures
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import peers
import psutil
import score
from pace import pace, steps

TOOLS = Path(__file__).parent
MODELS = ["mlp", "transformer"]
PACE_S = 8
FAILURES = (RuntimeError, ValueError, OSError, subprocess.SubprocessError, score.Miss)


def exact(memtrace: str) -> peers.Peer:
    @contextlib.contextmanager
    def attached(pid: int, folder: Path) -> Iterator[None]:
        command = [memtrace, "--exact", "--json", "-p", str(pid), "1"]
        with peers.running(command, folder / "log", "verdict"):
            yield

    return peers.Peer("memtrace --exact", attached, lambda _: peers.Answer())


def slowdown(peer: peers.Peer, model: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        counter = Path(folder, "counter")
        counter.write_bytes(bytes(16))
        train = [sys.executable, str(TOOLS / "overhead.py"), "--train", model, "1", str(counter)]
        job = subprocess.Popen(train, cwd=folder)
        try:
            while steps(counter) < 50 and job.poll() is None:
                time.sleep(0.2)
            before = pace(counter, PACE_S / 2)
            with peer.attached(job.pid, Path(folder)):
                time.sleep(2)
                return before / pace(counter, PACE_S)
        finally:
            job.kill()
            job.wait()


def print_slowdowns(args: argparse.Namespace) -> None:
    tools = [peers.MEMLEAK, peers.HEAPTRACK, peers.MEMRAY, peers.MEMRAY_FOR_LEAKS]
    for peer in [*tools, exact(args.memtrace)]:
        times = ", ".join(f"{model} {slowdown(peer, model):.2f}x" for model in MODELS)
        print(f"{peer.name}: {times}", flush=True)


def print_sustained(args: argparse.Namespace) -> None:
    for model in MODELS:
        meter = [sys.executable, str(TOOLS / "overhead.py"), "--model", model]
        tracer = [args.memtrace, "-p", "{pid}"]
        printed = subprocess.check_output([*meter, "--seconds", str(args.seconds), "--", *tracer])
        print("memtrace:", json.loads(printed.splitlines()[-1]), flush=True)


def fastest_growing(pid: int) -> int:
    family = [root := psutil.Process(pid), *root.children(recursive=True)]
    if len(family) == 1:
        return pid
    floors = []
    for _ in range(2):
        looks = [[p.memory_full_info().uss for p in family] for _ in range(10)]
        floors.append([min(column) for column in zip(*looks)])
        time.sleep(2)
    return int(max((b - a, p.pid) for a, b, p in zip(*floors, family))[1])


def diagnose(peer: peers.Peer, workload: score.Workload) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as folder, workload.running(Path(folder, "job")) as job:
        time.sleep(max(workload.expect.get("seconds", 0) - 35, 0))
        pid = fastest_growing(job.pid)
        for seconds in [10, 30] if peer.knows_python else [10]:
            data, began = Path(tempfile.mkdtemp(dir=folder)), time.monotonic()
            with peer.attached(pid, data):
                time.sleep(seconds)
            answer = peer.answer(data)
            native = re.search(workload.expect.get("native", "(?!)"), answer.text)
            if workload.is_culprit(answer.site) or (native and not workload.culprits):
                return True, f"after {time.monotonic() - began:.0f} s"
        return False, f"{'native code only' if native else answer.site or 'no line'}"


def workloads(args: argparse.Namespace) -> list[score.Workload]:
    paths = sorted((TOOLS.parent / "tests/workloads").resolve().glob(f"{args.only}.py"))
    return [score.Workload(path) for path in paths if not path.name.startswith("_")]


def print_answers(args: argparse.Namespace) -> None:
    leaking = [w for w in workloads(args) if set(w.expect["kind"]) - {"file-cache"}]

    def run(peer: peers.Peer) -> None:
        right = 0
        for workload in leaking:
            try:
                is_right, remark = diagnose(peer, workload)
            except FAILURES as error:
                is_right, remark = False, f"FAILED: {error}"
            right += is_right
            grade = "ok" if is_right else "MISS"
            print(f"{peer.name}: {workload.path.stem} {grade} {remark}", flush=True)
        print(f"{peer.name}: {right} of {len(leaking)} leaks named", flush=True)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(run, [peers.MEMLEAK, peers.HEAPTRACK, peers.MEMRAY_FOR_LEAKS]))


def print_score(args: argparse.Namespace) -> None:
    scorer = [sys.executable, str(TOOLS / "score.py"), "--memtrace", args.memtrace]
    paths = [str(workload.path) for workload in workloads(args)]
    printed = subprocess.run([*scorer, *paths], stdout=subprocess.PIPE, text=True).stdout
    times = [int(seconds) for seconds in re.findall(r" ok .* after (\d+) s", printed)]
    print(f"{printed}memtrace: a median of {statistics.median(times or [0])} s to the right answer")


PARTS = {
    "slowdown": print_slowdowns,
    "sustained": print_sustained,
    "answers": print_answers,
    "score": print_score,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--memtrace", type=os.path.abspath, default="build/memtrace")
    parser.add_argument("--seconds", type=int, default=240, help="of the sustained part")
    parser.add_argument("--only", default="*", help="a pattern for the workloads' names")
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    for part in args.parts:
        print(f"== {part}", flush=True)
        PARTS[part](args)


if __name__ == "__main__":
    main()
