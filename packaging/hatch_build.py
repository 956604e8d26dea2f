"""Puts the memtrace binary in the wheel, as the script that pip installs.

`make wheel` names the portable build in MEMTRACE_PORTABLE. Without that, as when pip installs from
source, the binary is compiled here and uses this machine's libraries.
"""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

OLDEST_GLIBC = 28


def manylinux_tag(binary: Path) -> str:
    versions = subprocess.check_output(["readelf", "--version-info", binary], text=True)
    needed = max(OLDEST_GLIBC, *map(int, re.findall(r"GLIBC_2\.(\d+)", versions)))
    return f"manylinux_2_{needed}_x86_64"


class BinaryHook(BuildHookInterface):
    def compile(self) -> Path:
        # pip shows the output of a failed build, which then ends with the list of packages.
        if subprocess.run(["tools/check-packages"], cwd=self.root).returncode:
            raise SystemExit(1)
        self.scratch = tempfile.TemporaryDirectory()
        jobs = min(len(os.sched_getaffinity(0)), 16)
        make = ["make", "-s", f"-j{jobs}", f"BUILD={self.scratch.name}", "all"]
        flags = {"CFLAGS": "-O2", "LDFLAGS": "-s"}
        if subprocess.run(make, cwd=self.root, env={**flags, **os.environ}).returncode:
            raise SystemExit("memtrace did not compile. docs/install.md lists what it needs.")
        return Path(self.scratch.name, "memtrace")

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if portable := os.environ.get("MEMTRACE_PORTABLE"):
            binary = Path(portable, "memtrace")
            platform = manylinux_tag(binary)
            for name in ["NOTICES", "relink"]:
                build_data["shared_data"][f"{portable}/{name}"] = f"share/doc/memtrace/{name}"
        else:
            binary, platform = self.compile(), "linux_x86_64"
        build_data["shared_scripts"][str(binary)] = "memtrace"
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
