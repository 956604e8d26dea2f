"""Memory cgroups below our own, in v1 or v2, for tests and benchmarks."""

import contextlib
import os
import signal
import time
from pathlib import Path


def own_folder() -> Path:
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    path = (
        f"/sys/fs/cgroup/memory{own['memory']}" if "memory" in own else f"/sys/fs/cgroup{own['']}"
    )
    return Path(path)


class Cgroup:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.is_v1 = (folder / "tasks").exists()
        # Put before a command, it runs that in here.
        self.prefix = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(folder)]

    def child(self, name: str) -> "Cgroup":
        return Cgroup(self.folder / name)

    def limit(self, limit_bytes: int) -> None:
        names = ["limit_in_bytes", "memsw.limit_in_bytes"] if self.is_v1 else ["max", "swap.max"]
        (self.folder / f"memory.{names[0]}").write_text(str(limit_bytes))
        with contextlib.suppress(OSError):
            (self.folder / f"memory.{names[1]}").write_text(str(limit_bytes if self.is_v1 else 0))

    def own_bytes(self) -> int:
        stat = dict(line.split() for line in (self.folder / "memory.stat").read_text().splitlines())
        return int(stat["rss" if self.is_v1 else "anon"])

    def remove(self) -> None:
        """End what was started in it."""
        for folder, _, _ in os.walk(self.folder, topdown=False):
            while os.path.exists(folder):
                for pid in Path(folder, "cgroup.procs").read_text().split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
                try:
                    os.rmdir(folder)
                except OSError:
                    time.sleep(0.02)
