"""report.html: the whole report as one self-contained file."""

from samrpo.analysis.page.render import render_page

__all__ = ["render_page"]
