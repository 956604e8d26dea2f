"""The tests marked `core`, again on Debian's kernels."""

import re
import subprocess
import sys

import pytest
from harness import BUILD, ROOT

# Importing the others is slow under emulation.
FILES = [
    path for path in sorted(ROOT.glob("tests/test_*.py")) if "mark." + "core" in path.read_text()
]


@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_core_on_linux(kernel):
    tests = f"{sys.executable} -B -m pytest -q --tb=short -m core {' '.join(map(str, FILES))}"
    inner = f"uname -r && PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 MEMTRACE_BUILD={BUILD} {tests}"
    command = [ROOT / "tools/guest", kernel, "sh", "-c", inner]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert re.search(rf"^{re.escape(kernel)}\.", result.stdout, re.MULTILINE)
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 14


def test_the_guest_survives_the_patching_of_its_kernel():
    switch = "/proc/sys/kernel/sched_schedstats"
    script = f"""yes | while read -r _; do :; done &
        while :; do sleep 0.0001; done &
        for _ in $(seq 100); do echo 1 >{switch} && echo 0 >{switch} || exit; done"""
    command = [ROOT / "tools/guest", "6.12", "bash", "-c", script]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout
