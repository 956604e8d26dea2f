"""The `%memtrace` and `%%memtrace` magics."""

from __future__ import annotations

import ast
import json
import sys

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from memtrace._binary import MemtraceError, Report, inspect, trace
from memtrace._summary import HOLDERS_COMPARED, summarize


def inspection() -> Report:
    report: Report = json.loads(inspect("--json", "--top", str(HOLDERS_COMPARED)))
    return report


@magics_class
class MemtraceMagics(Magics):
    @magic_arguments()
    @argument("--top", type=int, default=10, metavar="N", help="holders to list for each resource")
    @line_cell_magic
    def memtrace(self, line: str, cell: str | None = None) -> object:
        """%memtrace shows what this kernel holds; %%memtrace what a cell added, and its peak."""
        top = parse_argstring(self.memtrace, line).top
        if top < 1:
            raise UsageError("--top takes a number from 1 up")
        try:
            if cell is not None:
                return self.measure(cell, top)
            print(inspect("--top", str(top)), end="")
            return None
        except MemtraceError as error:
            raise UsageError(str(error)) from None

    def measure(self, cell: str, top: int) -> object:
        before = inspection()
        with trace() as run:
            first = run.next_report()
            try:
                return self.execute(cell)
            finally:
                # A cell that failed is reported too, and no failure here may hide its outcome.
                try:
                    last = run.final_report()
                    print(summarize(first, last, before, inspection(), top))
                except MemtraceError as error:
                    print(error, file=sys.stderr)

    def execute(self, cell: str) -> object:
        """Not `run_cell`, which swallows exceptions, so that "Run all" would carry on."""
        shell = self.shell
        source = shell.transform_cell(cell)
        name = shell.compile.cache(source, shell.execution_count)
        tree = shell.transform_ast(shell.compile.ast_parse(source, name))
        has_value = tree.body and isinstance(tree.body[-1], ast.Expr)
        last = tree.body.pop().value if has_value and not source.rstrip().endswith(";") else None
        scopes = shell.user_global_ns, shell.user_ns
        exec(shell.compile(tree, name, "exec"), *scopes)
        return last and eval(shell.compile(ast.Expression(last), name, "eval"), *scopes)
