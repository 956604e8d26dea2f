"""memtrace in a notebook: `%load_ext memtrace`, then `%memtrace` or `%%memtrace`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Called by `%load_ext memtrace`. Nothing else here needs IPython."""
    from memtrace._magics import MemtraceMagics

    shell.register_magics(MemtraceMagics)
