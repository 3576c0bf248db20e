"""report.html: the whole report as one self-contained file."""

from samrpo.analysis.page.render import render_page
from samrpo.analysis.page.runs import Repeater

__all__ = ["Repeater", "render_page"]
