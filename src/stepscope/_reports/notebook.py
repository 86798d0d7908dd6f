"""`stepscope.report()`: the current run so far."""

import html
from typing import Any

from stepscope._recording import unrecognised
from stepscope._reports import data, text
from stepscope._run import Run
from stepscope._runtime.current import local, runtime
from stepscope.advisor._rules import advise


class Report:
    """Prints as the text report, and renders as a page in a notebook."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._findings = advise(run)

    def to_dict(self) -> dict[str, Any]:
        """What `stepscope report --format json` gives."""
        return data.as_dict(self._run, self._findings)

    def __repr__(self) -> str:
        return text.render(self._run, self._findings).plain

    def _repr_html_(self) -> str:
        from stepscope._reports import page

        # In a frame, so that the page's styles and the notebook's leave each other alone.
        document = html.escape(page.render(self._run, self._findings))
        return f'<iframe srcdoc="{document}" style="width:100%;height:640px;border:0"></iframe>'


def report() -> Report:
    """The verdict on what this process has recorded so far."""
    runtime().catch_up()
    return Report(with_what_was_seen(runtime().live.current()))


def with_what_was_seen(run: Run) -> Run:
    seen = "" if run.typical.steps else unrecognised.what_was_seen(local.loop)
    return run.with_notes([seen]) if seen else run
