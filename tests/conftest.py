import contextlib
import os
from pathlib import Path

import pytest
from harness import BUILD, Child, Tracer, wait_until


def pytest_collection_modifyitems(items):
    """Start the longest test first, so that the others run beside it."""
    items.sort(key=lambda item: "test_old_kernel" not in item.nodeid)


@pytest.fixture
def children():
    if os.geteuid():
        pytest.skip("loading BPF programs needs root; `make test` uses sudo")
    started = []
    yield started
    for child in reversed(started):
        child.kill()


@pytest.fixture
def start(children):
    """Start a target, and wait until it says READY."""

    def start(*command, **options):
        children.append(Child(command, **options))
        children[-1].expect("READY")
        return children[-1]

    return start


@pytest.fixture
def trace(children, tmp_path):
    """Attach to a target, and wait for the first report: by then the probes are in place."""

    def trace(target, *args, **options):
        children.append(Tracer(target.pid, *args, cwd=tmp_path, **options))
        children[-1].next_report()
        return children[-1]

    return trace


@pytest.fixture
def limited(children):
    """Make a memory cgroup below our own. Returns the prefix that runs a command in it."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    is_v1 = "memory" in own
    parent = f"/sys/fs/cgroup/memory{own['memory']}" if is_v1 else f"/sys/fs/cgroup{own['']}"
    folder = Path(parent, f"memtrace-test-{os.getpid()}")
    names = ["limit_in_bytes", "memsw.limit_in_bytes"] if is_v1 else ["max", "swap.max"]

    def limited(limit_bytes):
        try:
            folder.mkdir(exist_ok=True)
            (folder / f"memory.{names[0]}").write_text(str(limit_bytes))
        except OSError as error:
            pytest.skip(f"cannot make a memory cgroup below our own: {error}")
        with contextlib.suppress(OSError):
            (folder / f"memory.{names[1]}").write_text(str(limit_bytes if is_v1 else 0))
        return ["sh", "-c", f'echo $$ >{folder}/cgroup.procs && exec "$@"', "sh"]

    def own_bytes():
        stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
        return int(stat["rss" if is_v1 else "anon"])

    limited.own_bytes = own_bytes
    yield limited
    for child in children:
        child.kill()
    if folder.exists():
        wait_until(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup to empty")
        folder.rmdir()


@pytest.fixture
def stand_in(tmp_path):
    """The environment in which NVIDIA's libraries are the stand-ins of tests/cuda."""
    state = tmp_path / "gpus"
    state.mkdir()
    return {
        **os.environ,
        "STAND_IN_STATE": str(state),
        "LD_LIBRARY_PATH": str(BUILD / "tests/cuda"),
    }
