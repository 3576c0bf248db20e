"""`Chart`: a plot with its name, caption and note, and its files for a paper."""

import pickle
import subprocess
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from samrpo.analysis.figures.plot import CONFIG, Plot, Spec, width_of
from samrpo.analysis.tables.formats import SHRINK_TO_LINE, csv_text, latex_text
from samrpo.errors import UserError
from samrpo.text import printable

PAPER_PIXELS = 650
LEGEND_KEY_PIXELS = 30
NOTE_CHARACTERS = 125
NOTE_STYLE = {"orient": "bottom", "anchor": "start", "fontSize": 10, "fontWeight": "normal", "color": "#555555"}
CONVERTER = Path(__file__).with_name("convert.py")


@dataclass(frozen=True, eq=False)
class Chart:
    name: str
    """Safe as a file's name."""
    caption: str
    plot: Plot
    note: str = ""
    """Printed on the figure, so that it goes wherever the figure does."""
    sweep: str | None = None
    """The name of the sweep that it shows. None for one of the paper's figures."""

    def paper_spec(self) -> Spec:
        """Return the plot at an article's width, above its legend and note."""
        spec = self.plot.spec(PAPER_PIXELS)
        legend_columns = PAPER_PIXELS // (width_of(self.plot.params.get("labels", [])) + LEGEND_KEY_PIXELS)
        legend = {**CONFIG["legend"], "columns": max(1, legend_columns)}
        note = textwrap.wrap(printable(self.note), NOTE_CHARACTERS)
        return spec | {"title": {"text": note, "offset": 10, **NOTE_STYLE}, "config": CONFIG | {"legend": legend}}

    def as_csv(self) -> str:
        return csv_text(self.plot.records)

    def as_latex(self) -> str:
        lines = [
            r"% Needs \usepackage{graphicx}, and the folder figures/ beside the document.",
            r"\begin{figure}",
            r"\centering",
            rf"{SHRINK_TO_LINE}{{\includegraphics{{figures/{self.name}}}}}",
            rf"\caption{{{latex_text(self.caption)}}}",
            r"\end{figure}",
        ]
        return "\n".join(lines) + "\n"


def render(charts: Sequence[Chart], formats: Sequence[str] = ("pdf", "png")) -> dict[str, bytes]:
    """Return each chart in each format, by its file's name."""
    if not charts:
        return {}
    rendered = zip(charts, _convert("files", [chart.paper_spec() for chart in charts], formats), strict=True)
    return {f"{chart.name}.{suffix}": content for chart, files in rendered for suffix, content in files.items()}


@cache
def vega_script() -> str:
    """Return Vega, Vega-Lite and Vega-Embed as one script: the same versions that draw the files."""
    return str(_convert("script"))


def _convert(name: str, *arguments: Any) -> Any:
    request = pickle.dumps((name, arguments))
    done = subprocess.run([sys.executable, "-P", CONVERTER], input=request, capture_output=True, check=False)
    if done.returncode:
        raise UserError(f"No figure could be drawn: {_cause(done.stderr.decode(errors='replace'))}")
    return pickle.loads(done.stdout)


def _cause(errors: str) -> str:
    if "out of memory" in errors:
        return "vl-convert could not reserve memory. It needs `ulimit -v unlimited`."
    return errors.strip()[-1000:] or "vl-convert was killed."
