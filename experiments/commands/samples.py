"""`samrpo samples`: print a step's stored training groups, with each response's rewards and advantage."""

import json
import math
import textwrap
from argparse import Namespace
from itertools import groupby
from typing import Any

from samrpo.analysis.episodes import as_text, passages_of, shared_observation
from samrpo.analysis.results import read_table
from samrpo.errors import UserError
from samrpo.experiments.commands.common import find_readable
from samrpo.runs.checkpoints import step_of

LONGEST_REFERENCE = 1000
"""A code problem's tests can run to megabytes."""


def main(arguments: Namespace) -> int:
    run = find_readable(arguments.run, arguments.results)
    files = {step_of(file): file for file in run.tables("samples")}
    if not files:
        raise UserError(f"{run.path.name} has no stored training groups. The keys under `log` say which a run stores.")
    step = max(files) if arguments.step is None else arguments.step
    stored_steps = ", ".join(map(str, files))
    if step not in files:
        raise UserError(f"{run.path.name} has no groups of step {step}. It has those of the steps {stored_steps}.")

    rows = read_table(files[step], text=True).to_pylist()
    for group, members in groupby(rows, key=lambda row: row["group"]):
        print(f"Step {step}, group {group + 1}")
        _print_group(sorted(members, key=lambda row: -row["advantage"]))
    print(f"--step chooses among: {stored_steps}.")
    return 0


def _print_group(rows: list[dict[str, Any]]) -> None:
    print(f"Prompt:\n{_block(rows[0]['prompt'])}")
    observation = shared_observation(rows)
    if observation:
        print(f"From reset:\n{_block(observation)}")
    reference = rows[0]["reference"]
    if reference:
        print(f"Reference:\n{_block(reference[:LONGEST_REFERENCE])}")
    for row in rows:
        print(f"\n{_scores(row)}")
        if "messages" in row:
            episode = as_text(passages_of(row, with_observation=not observation))
            print(textwrap.indent(_escaped(episode), "  "))
        else:
            print(_block(row["response"]))
    print()


def _scores(row: dict[str, Any]) -> str:
    """Return the line above a response: its advantage, rewards and length, and what happened to it."""
    parts = [f"advantage {row['advantage']:+.3f}"]
    for column, value in row.items():
        if column.startswith("reward/"):
            shown = "-" if value is None or math.isnan(value) else f"{value:.3g}"
            parts.append(f"{column.removeprefix('reward/')} {shown}")
    parts.append(f"tokens {row['tokens']}")
    parts += [f"{count} {row[count]}" for count in ("calls", "errors") if row.get(count)]
    if row["truncated"]:
        parts.append("truncated")
    if not row["kept"]:
        parts.append("dropped")
    return "  ".join(parts)


def _block(text: str) -> str:
    """Indent a text, its blank lines too."""
    if not text:
        return "  |"
    return textwrap.indent(_escaped(text), "  | ", predicate=lambda _: True)


def _escaped(text: str) -> str:
    return "".join(map(_harmless, text))


def _harmless(character: str) -> str:
    """Escape a character with which a model's output could control the terminal."""
    if character.isprintable() or character in "\n\t":
        return character
    return json.dumps(character).strip('"')
