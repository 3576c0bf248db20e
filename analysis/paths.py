"""Removes the folders from absolute paths, which would tell a reader of an export about the user's machine."""

import re
from collections.abc import Mapping
from typing import Any

from samrpo.digest import digest

FOLDERS = re.compile(
    r"""
    ^/(?:[^/\n]+/)+                 # A path that starts the text may hold spaces: "/my home/" of "/my home/a.txt".
    |
    (?:(?<=[\s'"(\[=,:])|(?<=://))  # Any other follows a separator, as in "words=/home/a.txt" or "file:///home/a.txt",
    /(?:[^/\s]+(?<!,)/)+            # and ends at a space, or at the comma before another path.
    """,
    re.VERBOSE,
)
"""Matches the folders of an absolute path."""


def without_folders(value: Any, distinct: bool = False) -> Any:
    """Strip the folders from each text in nested settings. `distinct` adds a hash, so unequal texts stay unequal."""
    if isinstance(value, Mapping):
        return {without_folders(key, distinct=True): without_folders(item, distinct) for key, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item, distinct) for item in value]
    if not isinstance(value, str) or not FOLDERS.search(value):
        return value
    short = FOLDERS.sub("", value)
    return f"{short} #{digest(value)}" if distinct else short
