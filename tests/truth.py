"""What a test knows about its target. `trace(..., truth=...)` holds every report to it."""

from dataclasses import dataclass, field

import pytest


def real_findings(report):
    return [finding for finding in report["findings"] if finding["kind"] != "file-cache"]


class Bounded:
    """The target's memory may swing or level off, but does not grow."""

    def check(self, report):
        assert report["verdict"] != "growing", "a bounded target is called growing"
        assert real_findings(report) == [], "a bounded target has a finding"


@dataclass
class Leak:
    """The target leaks from before the attach until the end of the test."""

    # If given, the line of each report's first finding, where that has one.
    lines: tuple[int, ...] = ()
    # If given, the first finding's rate, in each report that waits for nothing more.
    bytes_per_s: float | None = None
    # It is truly steady at first if it leaks only once it is told to, or in steps that a busy
    # machine draws far apart. It is then held to the truth from its first `growing` on.
    may_start_late: bool = False
    has_grown: bool = field(default=False, init=False)

    def check(self, report):
        self.has_grown |= report["verdict"] == "growing"
        if self.has_grown or not self.may_start_late:
            assert report["verdict"] != "steady", "a leak is called steady"
        top = next(iter(real_findings(report)), None)
        if not top or not top["site"]:
            return
        if self.lines:
            assert top["site"].get("line") in self.lines, "an innocent line is blamed first"
        if self.bytes_per_s and not report["waiting_for"]:
            assert top["bytes_per_s"] == pytest.approx(self.bytes_per_s, rel=0.3), "a wrong rate"
