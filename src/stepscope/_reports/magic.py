"""`%load_ext stepscope`, and the `%%stepscope` cell."""

import ast
from typing import Any

from stepscope._activation import instrument, uninstrument
from stepscope._reports.notebook import Report, with_what_was_seen
from stepscope._runtime.current import local, runtime
from stepscope._runtime.guard import guarded

_MAGIC = "stepscope"


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext stepscope` calls."""
    from IPython.core.error import UsageError
    from IPython.core.magic import no_var_expand

    @no_var_expand  # type: ignore[untyped-decorator]
    def stepscope(line: str, cell: str) -> Any:
        """Run the cell, and show the verdict on what it alone has trained."""
        if line.partition("#")[0].strip():
            raise UsageError(f"%%{_MAGIC} takes no arguments, but was given {line.strip()!r}")
        instrument()
        _begin()
        try:
            return _run(shell, cell)
        finally:
            _show()

    instrument()
    shell.register_magic_function(stepscope, "cell", _MAGIC)


def unload_ipython_extension(shell: Any) -> None:
    """What `%unload_ext stepscope` calls."""
    shell.magics_manager.magics["cell"].pop(_MAGIC, None)
    uninstrument()


def _run(shell: Any, cell: str) -> Any:
    """Not by `run_cell`, which shows an error but does not pass it on."""
    source = shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.execution_count)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    shows_value = tree.body and isinstance(tree.body[-1], ast.Expr) and cell.rstrip()[-1] != ";"
    last = tree.body.pop() if shows_value else None
    scopes = shell.user_global_ns, shell.user_ns
    exec(shell.compile(tree, name, "exec"), *scopes)
    return last and eval(shell.compile(ast.Expression(last.value), name, "eval"), *scopes)


@guarded
def _begin() -> None:
    runtime().loops.begin_part(local.loop)
    runtime().catch_up()
    runtime().live.begin_part()


@guarded
def _show() -> None:
    from IPython.display import display

    loop = local.loop
    if loop.is_running:
        loop.end()
    runtime().catch_up()
    display(Report(with_what_was_seen(runtime().live.end_part())))
