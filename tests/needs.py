"""Skip a test whose data, package or program is missing. In CI, fail it."""

import os

import pytest


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(condition, reason):
    if not condition:
        missing(reason)
