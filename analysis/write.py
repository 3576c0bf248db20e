"""`samrpo report`: writes tables, figures and report.html from run folders and exports."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from samrpo.analysis.export import check_replaceable, write_export
from samrpo.analysis.figures import Chart, figures_of, render
from samrpo.analysis.page import Repeater, render_page
from samrpo.analysis.report import Report, build_report
from samrpo.analysis.results import load_results
from samrpo.analysis.tables.formats import FORMATS
from samrpo.analysis.tables.table import Table
from samrpo.analysis.tables.terminal import PARTS_SHOWN, in_blocks
from samrpo.errors import UserError
from samrpo.storage import atomic, write_text
from samrpo.text import printable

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
    goal: Mapping[str, Any] | None = None,
    repeat_of: Repeater | None = None,
) -> Report:
    """Write the report to `out`. Folders that cannot be read are printed, and listed in its `results.skipped`."""
    check_out(out)
    if export:
        check_replaceable(export)

    found = load_results(results)
    for reason in found.skipped:
        print(f"skipped: {reason}", file=sys.stderr)
    if not found.runs:
        raise UserError(f"There are no runs to report in {', '.join(map(str, results))}. Name a folder with --results.")

    report = build_report(found, baseline, metric, where, goal)
    if export:
        write_export(report.results.runs, export)
    charts = figures_of(report)
    failure = write_tables_and_figures(report, charts, out)
    write_page(render_page(report, charts, repeat_of), out)
    print(summary_of(report, out))
    if export:
        print(f"Export: {export}")
    if failure:
        raise UserError(failure)
    return report


def check_out(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")


def write_tables_and_figures(report: Report, charts: Sequence[Chart], out: Path) -> str:
    """Write all that can be. Return why the PDFs and PNGs could not, or "" if they could."""
    files = {}
    failure = ""
    try:
        files = {f"figures/{name}": content for name, content in render(charts).items()}
    except UserError as error:
        failure = str(error)
    for chart in charts:
        files[f"figures/{chart.name}.csv"] = chart.as_csv().encode(errors="replace")
        files[f"figures/{chart.name}.tex"] = chart.as_latex().encode()
    for table in report.tables:
        for suffix, as_text in FORMATS.items():
            files[f"tables/{table.name}.{suffix}"] = as_text(table).encode(errors="replace")
    _replace_files(out, files)
    return failure


def write_page(page: str, out: Path) -> None:
    with atomic(out / PAGE) as draft:
        draft.write_bytes(page.encode(errors="replace"))


def _replace_files(out: Path, files: Mapping[str, bytes]) -> None:
    """Write the files, and delete the last report's tables and figures that are not among them."""
    list_file = out / LIST_FILE
    previous = list_file.read_text().splitlines() if list_file.exists() else []
    outdated = set(previous) - files.keys()

    for name, content in files.items():
        with atomic(out / name) as draft:
            draft.write_bytes(content)
    for path in [*out.glob("tables/*"), *out.glob("figures/*")]:
        if path.relative_to(out).as_posix() in outdated:
            path.unlink()
    write_text(list_file, "".join(f"{name}\n" for name in sorted(files)))


def summary_of(report: Report, out: Path) -> str:
    """Return what the command prints: each sweep's answer and worst parts, its missing runs, and the report's path."""
    complete = sum(len(section.sweep.complete) for section in report.sections)
    lines = [f"{complete} of {len(report.results.runs)} run(s) are complete."]
    for section in report.sections:
        sweep = section.sweep
        lines.append(f"{sweep.title}: {len(sweep.settings)} setting(s). {sweep.scale_note}".strip())
        missing = [f"Missing: {run}" for run in sweep.missing_runs]
        notes = [section.answer.sentence, *section.answer.notes, sweep.cohorts_note, sweep.best_note, *missing]
        lines += [f"  {printable(note)}" for note in notes if note]
        if section.parts:
            lines.append(_worst_parts(section.parts))

    if report.claims in report.papers_run:
        verdicts = Counter(record["verdict"] for record in report.claims.records)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        lines.append(f"The paper's claims: {counts}.")
    lines.append(f"Report: {out / PAGE}, with tables/ and figures/ beside it.")
    return "\n".join(lines)


def _worst_parts(table: Table) -> str:
    """Return the first rows for each benchmark and reward in a table of parts, without their intervals."""
    _, _, _, _, *settings = table.header[0]
    paragraphs = []
    for (benchmark, reward), group in groupby(table.rows, lambda row: (row[0].text, row[1].text)):
        rows = [[cell.text for cell in row[2:]] for row in group]
        worst = rows[:PARTS_SHOWN]
        title = printable(f"{reward} ({benchmark}) is the mean over {len(rows)} part(s). The worst {len(worst)}:")
        text = in_blocks([["", "problems", *settings], *worst], label_columns=2)
        paragraphs.append(f"\n{title}\n{text}\n")
    return "".join(paragraphs)
