"""`samrpo report`: writes tables, figures and report.html from run folders and exports."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from samrpo.analysis.export import check_replaceable, write_export
from samrpo.analysis.figures import figures_of
from samrpo.analysis.page import render_page
from samrpo.analysis.report import Report, build_report
from samrpo.analysis.results import load_results
from samrpo.analysis.tables.formats import FORMATS
from samrpo.errors import UserError
from samrpo.storage import atomic, write_text

PAGE = "report.html"
LIST_FILE = ".report-files"
"""Lists the last report's files, so that the next deletes the outdated ones and keeps the user's own."""


def write_report(
    results: Sequence[Path],
    out: Path,
    export: Path | None = None,
    *,
    baseline: str | None = None,
    metric: str | None = None,
    where: Sequence[str] = (),
) -> Report:
    """Write the report to `out`. Folders that cannot be read are printed, and listed in its `results.skipped`."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")
    if export:
        check_replaceable(export)
    found = load_results(results)
    for reason in found.skipped:
        print(f"skipped: {reason}", file=sys.stderr)
    if not found.runs:
        raise UserError(f"There are no runs to report in {', '.join(map(str, results))}. Name a folder with --results.")
    report = build_report(found, baseline, metric, where)
    _replace_files(out, files_of(report))
    if export:
        write_export(report.results.runs, export)
    print(summary_of(report, out))
    if export:
        print(f"Export: {export}")
    return report


def files_of(report: Report) -> dict[str, bytes]:
    charts = figures_of(report)
    return {
        **{f"tables/{t.name}.{suffix}": write(t).encode() for t in report.tables for suffix, write in FORMATS.items()},
        **{f"figures/{chart.name}.{suffix}": chart.render(suffix) for chart in charts for suffix in ("pdf", "png")},
        PAGE: render_page(report, charts).encode(errors="replace"),
    }


def _replace_files(out: Path, files: Mapping[str, bytes]) -> None:
    listed = set((out / LIST_FILE).read_text().splitlines()) if (out / LIST_FILE).exists() else set()
    for name, content in files.items():
        with atomic(out / name) as draft:
            draft.write_bytes(content)
    for path in [*out.glob("tables/*"), *out.glob("figures/*")]:
        if path.relative_to(out).as_posix() in listed - files.keys():
            path.unlink()
    write_text(out / LIST_FILE, "".join(f"{name}\n" for name in sorted(files)))


def summary_of(report: Report, out: Path) -> str:
    """Return what the command prints: each sweep's answer, the runs that it lacks, and where the report is."""
    lines = [
        f"{sum(len(s.sweep.complete) for s in report.sections)} of {len(report.results.runs)} run(s) are complete."
    ]
    for section in report.sections:
        sweep = section.sweep
        lines.append(f"{sweep.title}: {len(sweep.settings)} setting(s). {sweep.scale_note}".strip())
        missing = [f"Missing: {run}" for run in sweep.missing_runs]
        notes = [section.answer.sentence, sweep.cohorts_note, sweep.best_note, *missing]
        lines += [f"  {note}" for note in notes if note]
    if report.claims in report.papers_run:
        verdicts = Counter(record["verdict"] for record in report.claims.records)
        lines.append(f"The paper's claims: {', '.join(f'{count} {verdict}' for verdict, count in verdicts.items())}.")
    return "\n".join([*lines, f"Report: {out / PAGE}, with tables/ and figures/ beside it."])
