"""Words what a cell changed, from memtrace's reports before and after it."""

from __future__ import annotations

from collections import Counter
from typing import Iterator

from memtrace._binary import Report

# Below this, the notebook's own history and caches would fill the list.
LEAST_BYTES = 256 << 10
# An inspection leaves small holders to their parents, so they would seem to come and go.
LEAST_SHARE = 0.005
# More than a cell can plausibly move, so that an old holder does not look new.
HOLDERS_COMPARED = 1000


def size(count: float) -> str:
    for unit in ["B", "KiB", "MiB", "GiB", "TiB"]:
        if abs(count) < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:.{0 if unit == 'B' or abs(count) >= 100 else 1}f} {unit}"


def change(count: float) -> str:
    return ("+" if count >= 0 else "") + size(count)


def by_name(report: Report) -> dict[str, Report]:
    return {resource["name"]: resource for resource in report["resources"]}


def describe(holder: Report) -> str:
    text: str = holder["type"]
    if holder["length"] is not None:
        text += f" of {holder['length']:,}"
    return f"{text}, {holder['example']}" if holder["example"] else text


def holder_lines(resource: str, before: Report, after: Report, top: int) -> Iterator[str]:
    changes: Counter[str] = Counter()
    holders: dict[str, Report] = {}
    estimated = set()
    for sign, inspection in [(-1, before), (1, after)]:
        for holder in inspection["held"]:
            if holder["resource"] == resource:
                changes[holder["path"]] += sign * holder["bytes"]
                holders[holder["path"]] = holder
                if holder["estimated"]:
                    estimated.add(holder["path"])
    remaining = {holder["path"] for holder in after["held"] if holder["resource"] == resource}
    used = max(by_name(one).get(resource, {}).get("used_bytes", 0) for one in (before, after))
    least = max(LEAST_BYTES, LEAST_SHARE * used)
    moved = [path for path in changes if abs(changes[path]) >= least]
    for path in sorted(moved, key=lambda path: -abs(changes[path]))[:top]:
        amount = ("~" if path in estimated else "") + change(changes[path])
        what = describe(holders[path]) if path in remaining else "released"
        yield f"  {amount:>11}   {path}   {what}"


def summarize(first: Report, last: Report, before: Report, after: Report, top: int) -> str:
    """`first` and `last` are of the trace, and `before` and `after` are inspections."""
    lines = []
    for name in {**by_name(last), **by_name(after)}:
        # Without NVML's total, only the inspections know of a GPU.
        start, end = (first, last) if name in by_name(last) else (before, after)
        began = by_name(start).get(name, {}).get("used_bytes", 0)
        resource = by_name(end)[name]
        used, peak = resource["used_bytes"], resource.get("peak")
        line = f"{name}   {change(used - began)}, to {size(used)}"
        if peak:
            word = "peak at most" if peak["upper_bound"] else "peak"
            line += f"   {word} {change(peak['bytes'] - began)}, at {size(peak['bytes'])}"
        lines += [line, *holder_lines(name, before, after, top)]
    return "\n".join([*lines, *(f"note: {note}" for note in after["notes"])])
