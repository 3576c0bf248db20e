"""`samrpo report --watch`: writes the page again whenever a run has gone further. The page reloads itself."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from samrpo.analysis.figures import Chart, figures_of
from samrpo.analysis.page import Repeater, render_page
from samrpo.analysis.page.unfinished import Watched
from samrpo.analysis.report import Report, build_report
from samrpo.analysis.results import Results, load_results
from samrpo.analysis.run import Run
from samrpo.analysis.write import PAGE, check_out, write_page, write_tables_and_figures
from samrpo.errors import UserError
from samrpo.runs.folder import now
from samrpo.text import printable

PAUSE_SECONDS = 5
PAUSES_PER_UPDATE = 3
"""A pause is at least this many times as long as the update before it, so that watching takes little from training."""


def watch(results: Sequence[Path], out: Path, choices: Mapping[str, Any], repeat_of: Repeater | None) -> None:
    """Keep the report current until Ctrl-C. `choices` are the keywords of `build_report`."""
    check_out(out)
    watcher = Watcher(results, out, choices, repeat_of)
    print(f"Watching. Open {out / PAGE}, which reloads itself. Ctrl-C stops.", flush=True)
    with suppress(KeyboardInterrupt):
        while True:
            started = monotonic()
            watcher.update()
            sleep(max(PAUSE_SECONDS, PAUSES_PER_UPDATE * (monotonic() - started)))
    watcher.write_page(reloads=False)


@dataclass
class Watcher:
    results: Sequence[Path]
    out: Path
    choices: Mapping[str, Any]
    repeat_of: Repeater | None = None
    _report: Report | None = field(default=None, init=False)
    _charts: Sequence[Chart] = field(default=(), init=False)
    _progress: Hashable = field(default=None, init=False)
    _statuses: Hashable = field(default=None, init=False)
    _unmet: str = field(default="", init=False)
    """Why the choices do not apply yet."""
    _said: str = field(default="", init=False)

    def update(self) -> None:
        """Write the page if any run has changed, and the tables and figures too if a run's status has."""
        try:
            found = load_results(self.results)
            progress = (*map(_progress_of, found.runs), *found.skipped)
            if progress == self._progress:
                return
            report = self._build(found)
        except UserError as error:
            self._say(f"Waiting: {error}")
            return

        statuses = tuple((run.id, run.setting, run.status) for run in found.runs)
        if statuses != self._statuses:
            charts = figures_of(report)
            self._say(write_tables_and_figures(report, charts, self.out))
            self._charts = charts
        self._report = report
        self._statuses = statuses
        self._progress = progress
        self.write_page(reloads=True)
        complete = sum(run.status == "complete" for run in report.results.runs)
        self._say(f"{complete} of {len(report.results.runs)} run(s) are complete. {self._unmet}")

    def write_page(self, reloads: bool) -> None:
        if self._report:
            watched = Watched(now(), PAUSE_SECONDS if reloads else None, self._unmet)
            write_page(render_page(self._report, self._charts, self.repeat_of, watched), self.out)

    def _build(self, found: Results) -> Report:
        """Build the report, without the baseline, outcome and goal for as long as no complete run has them."""
        self._unmet = ""
        try:
            return build_report(found, **self.choices)
        except UserError as error:
            self._unmet = f"Not applied yet: {error}"
            return build_report(found, where=self.choices.get("where", ()))

    def _say(self, message: str) -> None:
        if message and message != self._said:
            print(printable(message.strip()), file=sys.stderr)
            self._said = message


def _progress_of(run: Run) -> Hashable:
    files = [*run.folder.tables("eval"), *run.folder.tables("samples")] if run.folder else []
    return run.id, run.setting, run.status, len(run.metrics), len(files)
