"""`samrpo report`: from run folders to tables, figures and report.html."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from samrpo.analysis.export import check_replaceable, write_export
from samrpo.analysis.figures import figures_of
from samrpo.analysis.page import render_page
from samrpo.analysis.report import Report, build_report
from samrpo.analysis.results import load_results
from samrpo.analysis.tables.formats import FORMS
from samrpo.errors import UserError
from samrpo.storage import atomic, write_text
from samrpo.versions import NEWER, Record

PAGE = "report.html"
LIST_FILE = ".report-files"
"""What the last report wrote, so that its outdated files can go and the user's own can stay."""


def write_report(
    results: Sequence[Path],
    out: Path,
    export: Path | None = None,
    newer_versions: Callable[[Record], Mapping[str, int]] | None = None,
) -> Report:
    """Folders that cannot be read are named, and are in the result's `results.skipped`.

    `newer_versions` finds the corrections that reach a run's data or model, which analysis does not read.
    """
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")
    if export:
        check_replaceable(export)
    found = load_results(results)
    for reason in found.skipped:
        print(f"skipped: {reason}", file=sys.stderr)
    if not found.runs:
        raise UserError(f"There are no runs to report in {', '.join(map(str, results))}. Name a folder with --results.")
    for place, run in enumerate(found.runs):
        if newer_versions and run.folder and (newer := newer_versions(run.record)):
            found.runs[place] = replace(run, record={**run.record, NEWER: newer})
    report = build_report(found)
    _replace_files(out, files_of(report))
    if export:
        write_export(found.runs, export)
    _summarise(report, out, export)
    return report


def files_of(report: Report) -> dict[str, bytes]:
    charts = figures_of(report)
    return {
        **{f"tables/{t.name}.{suffix}": form(t).encode() for t in report.tables for suffix, form in FORMS.items()},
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


def _summarise(report: Report, out: Path, export: Path | None) -> None:
    runs = report.results.runs
    print(f"{sum(run.status == 'complete' for run in runs)} of {len(runs)} run(s) are complete.")
    for section in report.sections:
        print(f"{section.sweep.title}: {len(section.sweep.settings)} setting(s). {section.sweep.scale_note}".strip())
        for absence in section.sweep.absences:
            print(f"  Missing: {absence}")
    verdicts = [record["verdict"] for record in report.claims.records]
    print(f"The paper's claims: {', '.join(f'{verdicts.count(v)} {v}' for v in dict.fromkeys(verdicts))}.")
    print(f"Report: {out / PAGE}, with tables/ and figures/ beside it.")
    if export:
        print(f"Export: {export}")
