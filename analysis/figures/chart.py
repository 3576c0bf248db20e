"""`Chart`: a figure with its caption and note, rendered as PDF or PNG in one shared style."""

import io
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from matplotlib import style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image

from samrpo.analysis.figures.fonts import font_families

DPI = 150
NOTE_CHARACTERS_PER_INCH = 18
NOTE_LINE_INCHES = 0.125
NO_METADATA = {"CreationDate": None, "Creator": None, "Producer": None}
"""Removes the PDF metadata that would change with the date or the version."""
STYLE = {
    "figure.dpi": DPI,
    "font.size": 8,
    "text.parse_math": False,  # Labels are the user's, and may hold a $.
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3.
    "axes.titlesize": 8.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.handlelength": 3.2,
    "hatch.linewidth": 0.6,
}


@dataclass(frozen=True, eq=False)
class Chart:
    name: str
    """Safe as a file's name."""
    caption: str
    draw: Callable[[], Figure]
    note: str = ""
    """Printed on the figure, so that it goes wherever the figure does."""
    sweep: str | None = None
    """The name of the sweep that it shows. None for one of the paper's figures."""
    is_outcome: bool = False
    """Whether it shows the results of training, which the page puts first."""
    _files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)

    def render(self, format: str) -> bytes:
        """Return the figure as `pdf` or `png`. Both come from one drawing, since the layout is most of the work."""
        if not self._files:
            with style.context(["default", STYLE, {"font.family": font_families()}]):
                figure = self._laid_out()
                self._files.update(pdf=_as_pdf(figure), png=_as_png(figure))
        return self._files[format]

    def _laid_out(self) -> Figure:
        figure = self.draw()
        lines = textwrap.wrap(self.note, int(NOTE_CHARACTERS_PER_INCH * figure.get_figwidth()))
        if lines:
            figure.set_figheight(figure.get_figheight() + NOTE_LINE_INCHES * len(lines))
            figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=7, color="0.3")

        # For speed, keep spines and empty labels out of the layout. To place each, matplotlib measures every tick.
        for axes in figure.axes:
            axes.spines[:].set_in_layout(False)
            for axis in (axes.xaxis, axes.yaxis):
                if not axis.get_label_text():
                    axis.set_label_coords(0.5, 0.5)

        # Lay it out once, rather than once for each format.
        engine = figure.get_layout_engine()
        assert isinstance(engine, ConstrainedLayoutEngine)
        engine.execute(figure)
        figure.set_layout_engine(None)
        return figure


def blank_figure(width: float, height: float) -> Figure:
    """Return an empty figure of this size, in inches."""
    return Figure(figsize=(width, height), layout=ConstrainedLayoutEngine(hspace=0, w_pad=0.06))


def join_sentences(parts: Iterable[str]) -> str:
    return " ".join(part for part in parts if part)


def _as_pdf(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="pdf", metadata=NO_METADATA)
    return file.getvalue()


def _as_png(figure: Figure) -> bytes:
    """Return a PNG in 256 colours, which takes a third of the space. Median cut keeps the hues of pale bands."""
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    file = io.BytesIO()
    image.quantize(256, Image.Quantize.MEDIANCUT).save(file, "png", dpi=(DPI, DPI))
    return file.getvalue()
