"""Finds the report of a sanitizer in what memtrace's processes wrote to stderr.

A reader that crashes is restarted, so memtrace's exit status does not show it. Nor can the
sanitizers' log files, since a reader may open none.
"""

import os
import re

# Not 1, which tests accept as memtrace's own way to refuse bad input.
STATUS = 86
REPORT = re.compile(r"^.*(==\d+==.*Sanitizer|SUMMARY: \w+Sanitizer|:\d+: runtime error: )", re.M)


def configure():
    os.environ.setdefault("ASAN_OPTIONS", f"exitcode={STATUS}")
    os.environ.setdefault("UBSAN_OPTIONS", f"exitcode={STATUS}:print_stacktrace=1")
    # GLib's own allocator would hide a use after free.
    os.environ.setdefault("G_SLICE", "always-malloc")


def find_report(stderr):
    """Return the text from the first report on, or None."""
    found = REPORT.search(stderr)
    return stderr[found.start() :] if found else None
