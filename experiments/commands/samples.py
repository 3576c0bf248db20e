"""`samrpo samples`: print a step's stored training groups, with each response's rewards and advantage."""

import json
import math
import textwrap
from argparse import Namespace
from itertools import groupby
from typing import Any

from samrpo.analysis.results import read_table
from samrpo.errors import UserError
from samrpo.experiments.commands.common import find_readable
from samrpo.runs.checkpoints import step_of

LONGEST_REFERENCE = 1000
"""A code problem's tests can run to megabytes."""


def main(arguments: Namespace) -> int:
    run = find_readable(arguments.run, arguments.results)
    if not (files := {step_of(file): file for file in run.tables("samples")}):
        raise UserError(f"{run.path.name} has no stored training groups. The keys under `log` say which a run stores.")
    step, stored = max(files) if arguments.step is None else arguments.step, ", ".join(map(str, files))
    if step not in files:
        raise UserError(f"{run.path.name} has no groups of step {step}. It has those of the steps {stored}.")
    for group, members in groupby(read_table(files[step], text=True).to_pylist(), lambda row: row["group"]):
        rows = sorted(members, key=lambda row: -row["advantage"])
        print(f"Step {step}, group {group + 1}\nPrompt:\n{_block(rows[0]['prompt'])}")
        if rows[0]["reference"]:
            print(f"Reference:\n{_block(rows[0]['reference'][:LONGEST_REFERENCE])}")
        for row in rows:
            print(f"\n{_scores(row)}\n{_block(row['response'])}")
        print()
    print(f"--step chooses among: {stored}.")
    return 0


def _scores(row: dict[str, Any]) -> str:
    rewards = {name.removeprefix("reward/"): value for name, value in row.items() if name.startswith("reward/")}
    shown = [
        f"{name} {'-' if value is None or math.isnan(value) else f'{value:.3g}'}" for name, value in rewards.items()
    ]
    marks = ["truncated"] * row["truncated"] + ["dropped"] * (not row["kept"])
    return "  ".join([f"advantage {row['advantage']:+.3f}", *shown, f"tokens {row['tokens']}", *marks])


def _block(text: str) -> str:
    """Indent a text, and escape the characters with which a model's output could control the terminal."""
    escaped = "".join(c if c.isprintable() or c in "\n\t" else json.dumps(c)[1:-1] for c in text)
    return textwrap.indent(escaped, "  | ", lambda _: True) or "  |"
