"""A script that calls vl-convert. It reads a pickled request on its standard input, and writes a pickled reply.

It is a process of its own because vl-convert's JavaScript engine aborts under a limit on virtual memory, and hangs in
a fork. Neither may befall a launch, or a user's notebook.
"""

import pickle
import re
import sys
from collections.abc import Callable
from typing import Any

import vl_convert

PAGE_POINTS = (468, 620)
"""An article's text is 6.5 by 9 inches, and a caption needs some of that."""
POINTS_PER_PIXEL = 0.72
"""Text of 11 pixels becomes 8 points."""
DPI = 200
SIZE = re.compile(r'width="([\d.]+)" height="([\d.]+)"')
RESOURCES = re.compile(rb"(?m)(?:^ +/[a-z]{2}\d+ \d+ 0 R\n)+")
"""Matches a PDF's lists of resources, such as `/gs3 10 0 R`, which come in a random order."""


def main() -> None:
    name, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(REQUESTS[name](*arguments), sys.stdout.buffer)


def _files(specs: list[dict[str, Any]], formats: list[str]) -> list[dict[str, bytes]]:
    return [_converted(spec, formats) for spec in specs]


def _converted(spec: dict[str, Any], formats: list[str]) -> dict[str, bytes]:
    drawing = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    svg = SIZE.sub(_within_a_page, drawing, count=1)
    files = {}
    if "pdf" in formats:
        files["pdf"] = RESOURCES.sub(_sorted_lines, vl_convert.svg_to_pdf(svg))
    if "png" in formats:
        files["png"] = vl_convert.svg_to_png(svg, ppi=DPI)
    return files


def _within_a_page(size: re.Match[str]) -> str:
    width, height = map(float, size.groups())
    most_width, most_height = PAGE_POINTS
    scale = min(POINTS_PER_PIXEL, most_width / width, most_height / height)
    return f'width="{int(width * scale)}" height="{int(height * scale)}" preserveAspectRatio="none"'


def _sorted_lines(lines: re.Match[bytes]) -> bytes:
    return b"".join(sorted(lines[0].splitlines(keepends=True)))


REQUESTS: dict[str, Callable[..., Any]] = {"files": _files, "script": vl_convert.javascript_bundle}

if __name__ == "__main__":
    main()
