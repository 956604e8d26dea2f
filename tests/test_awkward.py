"""An awkward target works, or degrades and says so, or is refused by name."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import (
    CACHE,
    JOBS,
    PROGRAMS,
    ROOT,
    Child,
    marked_line,
    run_memtrace,
    summary,
    wait_until,
)
from truth import Leak

AWKWARD = PROGRAMS / "awkward"
LINE = marked_line(ROOT / "tests/programs/awkward.c")
KEEPER = """\
import ctypes, sys, time
malloc = ctypes.CDLL(None).malloc
def descend(depth):
    return descend(depth - 1) if depth else malloc(900_000)
print("READY", flush=True)
while True:
    descend(int(sys.argv[1]))
    time.sleep(0.05)
"""


def heaviest(trace, target):
    tracer = trace(target, "--exact")
    tracer.until(lambda report: report["overhead"]["lost_s"] and report["elapsed_s"] > 1.5)
    return tracer.stop()["outstanding"][0]


def stripped(folder, *flags):
    program = shutil.copy(AWKWARD, folder)
    subprocess.run(["objcopy", "--strip-all", *flags, program], check=True)
    return program


UNLIMITED_STACK = ["prlimit", "--stack=unlimited"]


def position_independent_python():
    python = CACHE / "pythons/3.12/bin/python"
    if not python.exists():
        pytest.skip("conda's Python 3.12 is not installed")
    return python


@pytest.mark.parametrize("way", ["unlimited stack", "through the loader"])
def test_an_interpreter_that_lies_above_its_libraries(start, trace, way):
    prefix = UNLIMITED_STACK if way == "unlimited stack" else ["/lib64/ld-linux-x86-64.so.2"]
    target = start(*prefix, position_independent_python(), "-c", KEEPER, 0)
    site = heaviest(trace, target)["site"]
    assert (site["function"], site["line"]) == ("descend", 4)


def test_a_python_that_is_not_recognised_gets_a_note(start, trace, tmp_path):
    found = sorted(Path("/usr/lib/x86_64-linux-gnu").glob("libpython3.*.so.1.0"))
    if not found:
        pytest.skip("there is no shared libpython")
    library = shutil.copy(found[-1], tmp_path / "libengine.so")
    tracer = trace(start(PROGRAMS / "embedder", library, "-c", KEEPER, 0), "--exact")
    tracer.until(lambda r: any("native frames only" in note for note in r["notes"]))


@pytest.mark.core
def test_files_on_an_overlay_that_numbers_its_own_inodes(start, trace, tmp_path):
    """Before Linux 6.8, maps and stat() then disagree. Apptainer mounts its images so."""
    if os.environ.get("MEMTRACE_GUEST"):
        (module,) = CACHE.glob(f"kernels/*/lib/modules/{os.uname().release}/**/overlay.ko*")
        subprocess.run(["busybox", "insmod", module])
    # Layers on two file systems, or the overlay would pass the numbers through.
    script = f"""mkdir top bottom merged &&
        mount -t tmpfs top top && mount -t tmpfs bottom bottom &&
        cp {AWKWARD} /lib/x86_64-linux-gnu/libc.so.6 bottom &&
        mount -t overlay -o lowerdir=top:bottom,xino=on image merged &&
        LD_LIBRARY_PATH=$PWD/merged exec merged/awkward plain"""
    target = start("unshare", "--mount", "sh", "-c", script, cwd=tmp_path)
    assert "/merged/libc.so.6" in Path(f"/proc/{target.pid}/maps").read_text()
    stack = heaviest(trace, target)
    assert stack["whole_stack"] and stack["site"]["line"] == LINE


def test_a_stripped_program_has_whole_stacks_and_no_wrong_name(start, trace, tmp_path):
    stack = heaviest(trace, start(stripped(tmp_path), "plain"))
    assert stack["whole_stack"]
    assert (stack["site"]["module"], stack["site"]["function"]) == ("awkward", None)
    command = ["addr2line", "-e", AWKWARD, hex(stack["site"]["address"])]
    assert f"awkward.c:{LINE}" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("way", ["link", "link without a build id", "build id", "another's"])
def test_a_separate_debug_file(start, trace, tmp_path, way):
    debug, prefix = tmp_path / "awkward.debug", []
    source = PROGRAMS / "leaker" if way == "another's" else AWKWARD
    subprocess.run(["objcopy", "--only-keep-debug", source, debug], check=True)
    flags = [] if way == "build id" else [f"--add-gnu-debuglink={debug}"]
    program = stripped(tmp_path, *flags, *["-R", ".note.gnu.build-id"] * ("without" in way))
    if way == "build id":
        if not os.path.isdir("/usr/lib/debug"):
            pytest.skip("there is no /usr/lib/debug to mount over")
        notes = subprocess.check_output(["readelf", "-n", program], text=True)
        name = notes.split("Build ID: ")[1].split()[0]
        (tmp_path / ".build-id" / name[:2]).mkdir(parents=True)
        debug.rename(tmp_path / ".build-id" / name[:2] / f"{name[2:]}.debug")
        prefix = [
            "unshare",
            "-m",
            "sh",
            "-c",
            'mount --bind "$0" /usr/lib/debug && exec "$@"',
            tmp_path,
        ]
    site = heaviest(trace, start(*prefix, program, "plain"))["site"]
    assert (site["function"], site.get("line")) == (
        (None, None) if way == "another's" else ("leak", LINE)
    )


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_files_that_are_gone_from_an_odd_path(start, trace, tmp_path, fate):
    folder = tmp_path / os.fsdecode(b"my jobs \xff")
    folder.mkdir()
    files = [
        shutil.copy(AWKWARD, folder / "a b"),
        shutil.copy("/lib/x86_64-linux-gnu/libc.so.6", folder),
    ]
    target = start(files[0], "plain", env={"LD_LIBRARY_PATH": str(folder)})
    for path in files:
        os.unlink(path)
        if fate == "replaced":
            shutil.copy(PROGRAMS / "leaker", path)
    stack = heaviest(trace, target)
    assert (stack["site"]["module"], stack["site"]["line"], stack["whole_stack"]) == (
        "a b",
        LINE,
        True,
    )


@pytest.mark.parametrize("how", ["deep", "jit"])
def test_a_stack_that_cannot_be_finished_keeps_its_line_and_is_marked(start, trace, how):
    stack = heaviest(trace, start(AWKWARD, how))
    assert (stack["site"]["line"], stack["whole_stack"]) == (LINE, False)


def test_untouched_pages_in_a_frame_cut_no_stack(start, trace):
    tracer = trace(start(AWKWARD, "gap"), "--exact")
    tracer.until(lambda report: report["overhead"]["lost_s"] and report["elapsed_s"] > 1.5)
    stacks = [stack for stack in tracer.stop()["outstanding"] if stack["site"]["line"] == LINE]
    assert {stack["whole_stack"] for stack in stacks} == {True}


def test_deep_python_recursion_is_marked(start, trace):
    stack = heaviest(trace, start(sys.executable, "-c", KEEPER, 900))
    assert (stack["site"]["function"], stack["whole_stack"]) == ("descend", False)


def test_a_pyenv_interpreter(start, trace):
    versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    pythons = sorted(versions.glob("3.1[0-4].*[0-9]/bin/python"))
    if not pythons:
        pytest.skip("pyenv has no CPython 3.10 to 3.14 here")
    stack = heaviest(trace, start(pythons[-1], "-c", KEEPER, 3))
    assert (stack["site"]["function"], stack["site"]["line"], stack["whole_stack"]) == (
        "descend",
        4,
        True,
    )


def test_an_unknown_python_gets_native_stacks_and_a_verdict(start, trace, tmp_path):
    image = Path("/usr/bin/python3").read_bytes()
    version = subprocess.check_output(
        ["/usr/bin/python3", "-c", "import sys; print(sys.hexversion)"]
    )
    known = int(version).to_bytes(8, "little")
    (tmp_path / "python3").write_bytes(image.replace(known, known[:2] + b"\x63" + known[3:]))
    (tmp_path / "python3").chmod(0o755)
    target = start(tmp_path / "python3", JOBS / "growth.py", "heap", env={"PYTHONHOME": "/usr"})
    report = trace(target, truth=Leak()).until_explained()
    assert report["verdict"] == "growing" and "native frames only" in report["notes"][0]
    assert {frame["lang"] for frame in report["findings"][0]["frames"]} == {"native"}
    assert "unknown version" in run_memtrace("doctor", "-p", target.pid).stdout


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_main_thread_that_exits(start, trace, when):
    target = start(AWKWARD, "headless")
    tracer = trace(target) if when == "after" else None
    target.tell()
    wait_until(lambda: ") Z " in Path(f"/proc/{target.pid}/stat").read_text(), "its exit")
    tracer = tracer or trace(target)
    report = tracer.until(lambda r: r["verdict"] == "growing" and r["observed_s"] > 12)
    assert report["resources"][0]["growth_bytes_per_s"] == pytest.approx(1e6, rel=0.3), summary(
        report
    )
    assert any("main thread has exited" in note for note in report["notes"])
    target.kill()
    assert tracer.final()["post_mortem"]["death"]["signal"] == 9


def test_a_32_bit_program_is_refused_by_name(children, tmp_path):
    pause = ".globl _start\n_start: mov $29, %eax; int $0x80; jmp _start\n"
    build = ["cc", "-m32", "-nostdlib", "-static", "-xassembler", "-", "-o", tmp_path / "old"]
    subprocess.run(build, input=pause, text=True, check=True)
    try:
        children.append(target := Child([tmp_path / "old"]))
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    wait_until(lambda: ") S " in Path(f"/proc/{target.pid}/stat").read_text(), "its pause")
    result = run_memtrace("-p", target.pid)
    assert result.returncode == 1 and "32-bit" in result.stderr
