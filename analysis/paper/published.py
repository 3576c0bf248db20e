"""Reads the figures that the SA-MRPO paper published."""

import csv
import functools
from collections.abc import Sequence
from importlib import resources
from statistics import fmean

from samrpo.analysis.paper.protocols import Column, Group

SOURCE = "arXiv 2608.16072v1"
METRICS = {"accuracy": "accuracy", "exceed": "EXCEED", "length": "LEN", "pass_rate": "PASS", "bug": "BUG"}

Key = tuple[str, str, str, Column, str, str]
"""A figure's table, model, setting, column, measure and benchmark."""


def published(table: str, group: Group, column: Column, measure: str, benchmarks: Sequence[str]) -> float:
    """Return the mean of the published figures over these benchmarks."""
    setting = "" if group.is_base else group.setting
    return fmean(figures()[table, group.model, setting, column, measure, benchmark] for benchmark in benchmarks)


@functools.cache
def figures() -> dict[Key, float]:
    text = resources.files("samrpo.published").joinpath("sa_mrpo.csv").read_text()
    found = {}
    for row in csv.DictReader(text.splitlines()):
        column = Column(row["method"], float(row["gamma"]) if row["gamma"] else None)
        key = f"table{row['table']}", row["model"], row["setting"], column, METRICS[row["metric"]], row["benchmark"]
        found[key] = float(row["value"])
    return found
