"""The tests marked `core`, again on Debian's 6.1 kernel."""

import re
import subprocess
import sys

from harness import BUILD, ROOT

# It has no such test, and importing it is slow under emulation.
IGNORED = "--ignore=tests/test_formats.py"


def test_core_on_linux_6_1():
    tests = f"{sys.executable} -B -m pytest -q --tb=short -m core {IGNORED}"
    inner = f"uname -r && MEMTRACE_BUILD={BUILD} {tests}"
    command = [ROOT / "tools/guest", "6.1", "sh", "-c", inner]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert re.search(r"^6\.1\.", result.stdout, re.MULTILINE)
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 8
