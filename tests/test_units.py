"""Runs the cmocka programs of tests/unit."""

import subprocess

import pytest
from harness import BUILD, ROOT


@pytest.mark.parametrize("name", sorted(p.stem for p in (ROOT / "tests/unit").glob("test_*.c")))
def test_unit(name):
    program = BUILD / "tests/unit" / name
    result = subprocess.run([program], capture_output=True, errors="replace", timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[       OK ]" in result.stdout
