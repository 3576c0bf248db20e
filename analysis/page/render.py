"""Fills the page's template. Every value is escaped, and a content security policy blocks all but its own scripts."""

import base64
import gzip
import hashlib
import json
import math
import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from samrpo.analysis.figures import Chart
from samrpo.analysis.figures.chart import vega_script
from samrpo.analysis.page import samples
from samrpo.analysis.page.advantages import METHODS_SHOWN, caveat_of, gammas_at
from samrpo.analysis.page.runs import Repeater, listed
from samrpo.analysis.page.unfinished import Watched, unfinished_in
from samrpo.analysis.paper.protocols import Column
from samrpo.analysis.report import Report
from samrpo.analysis.run import Run
from samrpo.analysis.tables.table import Table, merged_headings
from samrpo.errors import UserError

PACKAGE = "samrpo.analysis.page"
WIDTHS = (320, 355, 480, 640, 800, 950)
"""The widths for which a figure is laid out. The page takes the largest that fits."""
LONG_WORD = 9
BREAKS = re.compile(r"(?<=[_:/=])|(?<=[a-z]\.)")
OWN_SCRIPTS = ("state.js", "pointing.js", "figures.js")


def render_page(
    report: Report, charts: Sequence[Chart], repeat_of: Repeater | None = None, watched: Watched | None = None
) -> str:
    sweeps = [section.sweep for section in report.sections]
    unfinished = list(unfinished_in(sweeps)) if watched else []
    has_figures = charts or any(one.charts for one in unfinished)
    own_script = "\n".join(map(_resource, OWN_SCRIPTS))
    return _template().render(
        report=report,
        charts=charts,
        samples=samples.samples_of(sweeps),
        most_steps=samples.MOST_STEPS,
        repeat_of=repeat_of,
        watched=watched,
        unfinished=unfinished,
        css=_resource("report.css"),
        scripts=[*_libraries(), own_script] if has_figures else [own_script],
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(PACKAGE, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["methods"] = {name: Column(name).heading for name in METHODS_SHOWN}
    environment.filters.update(
        spans=merged_headings, constant_columns=_constant_columns, number=_number, breakable=_breakable
    )
    environment.filters.update(caveat=caveat_of, gammas=_gammas, listed=listed, packed=_packed, allowed=_allowed)
    return environment.get_template("report.html.jinja")


def _resource(name: str) -> str:
    return resources.files(PACKAGE).joinpath(name).read_text(encoding="utf-8")


def _libraries() -> list[str]:
    """Return the chart library's script. Where vl-convert cannot run, the page still has its tables."""
    try:
        return [vega_script()]
    except UserError:
        return []


def _packed(chart: Chart) -> str:
    """Return a chart's spec and layouts as gzipped JSON in base64, in which no text of a user's can be markup."""
    layouts = [(width, *chart.plot.layout(width)) for width in WIDTHS]
    text = json.dumps({"spec": chart.plot.spec(WIDTHS[0]), "layouts": layouts}, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=9, mtime=0)).decode()


def _allowed(code: str) -> str:
    """Return the hash by which the policy allows a script or a style sheet."""
    return f"sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}"


def _constant_columns(table: Table) -> list[int]:
    """Return the label columns that say the same in every row, but never all of them."""
    labels = range(table.label_columns)
    constant = [column for column in labels if len({row[column].text for row in table.rows}) == 1]
    if len(constant) == len(labels):
        return []
    return constant


def _breakable(label: str) -> Markup:
    """Let a label's long words wrap after their separators, rather than within a name or a number."""
    words = [BREAKS.split(word) if len(word) > LONG_WORD else [word] for word in label.split(" ")]
    return Markup(" ").join(Markup("<wbr>").join(pieces) for pieces in words)


def _gammas(run: Run, step: int, names: Iterable[str]) -> list[float]:
    by_name = gammas_at(run, step)
    return [by_name[name] for name in names]


def _number(value: float | None, style: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, style)
