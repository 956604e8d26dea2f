"""The binaries that are shipped carry the compiler's and the linker's protections."""

import re
import subprocess

import pytest
from harness import BUILD, ROOT

pytestmark = pytest.mark.shipped


def read(tool, *args):
    return subprocess.check_output([tool, *args], text=True, cwd=ROOT)


@pytest.mark.parametrize("name", ["memtrace", "portable/memtrace"])
def test_the_binary_is_position_independent_with_full_relro(name):
    headers = read("readelf", "--wide", "--segments", "--dynamic", BUILD / name)
    assert re.search(r"FLAGS_1.*\bNOW\b.*\bPIE\b", headers)
    assert "GNU_RELRO" in headers
    assert re.search(r"GNU_STACK.* RW ", headers)


def test_the_portable_build_loads_nothing_but_the_systems_glibc():
    """It runs as root, so it must not look for libraries in folders that a user can write."""
    dynamic = read("readelf", "--dynamic", BUILD / "portable/memtrace")
    needed = set(re.findall(r"NEEDED.*\[lib(\w+)", dynamic))
    assert "c" in needed and needed <= {"c", "m", "dl", "rt", "pthread"}
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic


def test_the_code_has_canaries_fortified_calls_and_stack_probes():
    imports = read("nm", "--dynamic", "--undefined-only", BUILD / "memtrace")
    assert "__stack_chk_fail" in imports
    assert "__fprintf_chk" in imports
    code = read("objdump", "--disassemble", "--no-show-raw-insn", BUILD / "memtrace")
    # A frame larger than a page is touched page by page.
    assert re.search(r"sub +\$0x1000,%rsp\n.*\t(or|mov)q +\$0x0,\(%rsp\)", code)


def test_a_users_own_flags_do_not_turn_the_hardening_off(tmp_path):
    target = tmp_path / "memtrace"
    plan = read("make", "-n", f"BUILD={tmp_path}", "CFLAGS=-g", "LDFLAGS=-s", target).splitlines()
    (compile_line,) = [line for line in plan if line.endswith(" user/cli/main.c")]
    (link_line,) = [line for line in plan if f"-o {target} " in line]
    wanted = {"-O2", "-D_FORTIFY_SOURCE=3", "-fstack-protector-strong", "-fstack-clash-protection"}
    assert wanted <= set(compile_line.split())
    assert " -pie " in link_line and "relro,-z,now" in link_line
