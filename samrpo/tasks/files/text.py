"""Decode a text file, in any of the encodings that editors and spreadsheets save."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import chardet

from samrpo.errors import UserError

log = logging.getLogger(__name__)

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# The list is short because each extra encoding is one more way to misread a file that has few accents.
ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 gb18030 cp932 cp949"
_BEYOND_ASCII = re.compile(r"[^\0-\x7f].{0,30}")
"""A character that is not ASCII, and a little of what follows it."""


def read_text(path: Path) -> str:
    """Return the file's text, with every kind of line ending as a line feed."""
    import pyarrow as pa

    compression = COMPRESSIONS.get(path.suffix.lower())
    data = pa.input_stream(pa.py_buffer(path.read_bytes()), compression).read()
    return _tidied(_decode(data, path.name))


def lines_of(text: str) -> Iterator[str]:
    """Split at line feeds only: `str.splitlines` also splits at characters that cells may hold."""
    return (line[0] for line in re.finditer(".+\n?|\n", text))


def _decode(data: bytes, file: str) -> str:
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS.split(), prefer_superset=True)
    encoding = found["encoding"] or "utf-8"  # chardet names none for control characters, which a cell may hold.
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        advice = "If it is a workbook, an archive or Parquet, give it its true extension. Otherwise save it as UTF-8"
        raise UserError(f"{file}: this is not text in a known encoding. {advice}.") from None
    if not (text.isascii() or encoding.lower().startswith("utf")):
        sample = next(_BEYOND_ASCII.finditer(text))[0]
        log.warning(f"{file} is not UTF-8, so it is read as {encoding}. If {sample!r} is wrong, save as UTF-8.")
    return text


def _tidied(text: str) -> str:
    """Remove what editors and other tools put around a file's text."""
    for line_ending in ("\r\r\n", "\r\n", "\r"):  # On Windows, Python's csv writes the first.
        text = text.replace(line_ending, "\n")
    text = text.removesuffix("\x1a")  # Some Windows tools end a file with Ctrl-Z.
    text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # Joined files have a byte-order mark each.
    if text.startswith("```") and text.rstrip().endswith("\n```"):  # Pasted from a chat. Line numbers are kept.
        text = text[text.index("\n") : text.rindex("```")]
    return text
