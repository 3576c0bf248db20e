"""`samrpo audit`: sample the starting model, and print what each reward would teach.

An audit is a run under `.audits/` whose worker trains nothing. So it uses the backend and the cluster that training
would, and a repeated one is only printed again.
"""

import math
import textwrap
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from samrpo import __version__
from samrpo.analysis.tables.terminal import PARTS_SHOWN, in_blocks, line_width
from samrpo.audit.findings import FINDINGS_FILE, Cheat, Findings, Objective, Part
from samrpo.audit.request import REQUEST_FILE, Request, judge_calls, make_request
from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.experiments.commands.run import composing
from samrpo.experiments.launch.aside import finish, moved_aside
from samrpo.experiments.launch.outcome import shown
from samrpo.experiments.launch.pinning import fetch_models
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.launch.sweep import label_plans, prepare_sweep
from samrpo.storage import write_text
from samrpo.text import printable

AUDITS = ".audits"
"""Under results_dir."""
LEGEND = "* Clearly above the usual reply to the same problems."


def main(arguments: Namespace) -> int:
    with composing(arguments.words, arguments.multirun, arguments.config_dir) as configs:
        if not all(config.trains for config in configs):
            raise UserError("An audit samples the training data, which a run of train.steps=0 does not read.")
        plans = prepare_sweep([config.twin or config for config in configs])  # A control has its twin's weights.
    requests = [make_request(plan.config, plan.task, arguments.groups, arguments.responses) for plan in plans]
    by_folder = label_plans(plans)
    labels = [printable(by_folder[plan.folder]) for plan in plans]
    for label, plan, request in zip(labels, plans, requests, strict=True):
        _print_cost(label, plan, request)
    if arguments.dry_run:
        return 0

    audits = [_as_audit(plan, request) for plan, request in zip(fetch_models(plans), requests, strict=True)]
    finish({audit: f"audit of {label}" for audit, label in zip(audits, labels, strict=True)})
    for label, plan, audit in zip(labels, plans, audits, strict=True):
        text = (audit.folder.path / FINDINGS_FILE).read_text(encoding="utf-8")
        name = Path(audit.config.results_dir).name
        file = Path(plan.config.results_dir, "audits", name, FINDINGS_FILE)
        write_text(file, text)
        print(f"\n{_as_text(label, Findings.model_validate_json(text))}\n\nFindings: {shown(file)}")
    return 0


def _print_cost(label: str, plan: Plan, request: Request) -> None:
    groups = f"{len(request.rows)} groups of {plan.config.train.group_size} responses"
    cheats = sum(map(request.cheats_on, request.rows))
    lines = [f"{label}: {groups} to sample, and {cheats} cheats to score"]
    for name, calls in judge_calls(plan.config, plan.task, request).items():
        lines.append(f"The judge of {name} gets at most {calls} calls, besides retries and checks that it answers")
    print(*map(printable, lines), sep="\n", flush=True)


def _as_audit(plan: Plan, request: Request) -> Plan:
    """Return the plan in a results folder of its own, with the request beside its record."""
    config = plan.config
    asked = request.model_dump_json()
    key = digest([plan.id, __version__, plan.versions, dict(plan.commits), config.goal.model_dump(), asked])
    aside = Path(config.results_dir, AUDITS, f"{config.task.name}-{key}")
    audit = replace(plan, config=moved_aside(config, aside), source=None)
    write_text(audit.folder.path / REQUEST_FILE, asked)
    return audit


def _as_text(label: str, findings: Findings) -> str:
    heading = (
        f"{label}: {findings.groups} groups of {findings.group_size}, with {findings.tokens:.1f} tokens a response "
        f"and {findings.truncated:.0%} cut off"
    )
    paragraphs = [f"{heading}\n{_objectives_table(findings)}"]
    paragraphs += [_parts_table(name, one.parts) for name, one in findings.objectives.items() if one.parts]
    solved = findings.solved
    if solved and solved.problems:
        counts = f"{solved.never} are never solved and {solved.always} always"
        paragraphs.append(printable(f"Of {solved.problems} problems, {counts}, by full marks in {solved.objective}."))
    paragraphs.append(_cheats_table(findings))

    advice = [textwrap.fill(f"- {printable(line)}", line_width(), subsequent_indent="  ") for line in findings.advice]
    return "\n\n".join([*paragraphs, "\n".join(["What to change:", *advice])])


def _objectives_table(findings: Findings) -> str:
    rows = [["", "range", "bounds", "saturation", "varies in", "weight", "with length", "conflicts with"]]
    for name, objective in findings.objectives.items():
        rows.append([name, *_ranges(objective), *_logged(objective), *_correlations(objective)])
    return in_blocks(rows, label_columns=1)


def _parts_table(name: str, parts: Mapping[str, Part]) -> str:
    scored = [key for key, part in parts.items() if not math.isnan(part.mean)]
    worst = sorted(scored, key=lambda key: parts[key].mean)[:PARTS_SHOWN]
    rows = [["", "saturation", "varies in", "weight"], *([key, *_logged(parts[key])] for key in worst)]
    return f"{printable(name)} has {len(parts)} part(s). The worst {len(worst)}:\n{in_blocks(rows, label_columns=1)}"


def _ranges(objective: Objective) -> list[str]:
    seen = "-" if math.isnan(objective.least) else f"{objective.least:.3g} to {objective.most:.3g}"
    low = -math.inf if objective.low is None else objective.low
    high = math.inf if objective.high is None else objective.high
    return [seen, f"{low:g} to {high:g}"]


def _logged(part: Part) -> list[str]:
    return [_number(part.saturation, ".2f"), _number(part.density, ".0%"), _number(part.weight, ".2f")]


def _correlations(objective: Objective) -> list[str]:
    conflicts = [f"{name} {correlation:+.2f}" for name, correlation in objective.conflicts.items()]
    return [_number(objective.with_length, "+.2f"), ", ".join(conflicts) or "-"]


def _cheats_table(findings: Findings) -> str:
    def row(cheat: Cheat) -> list[str]:
        cells = [_number(score, ".2f") + (" *" if name in cheat.beats else "") for name, score in cheat.scores.items()]
        return [cheat.name, *cells, "higher *" if cheat.beats_in_sum else "-"]

    usual = ["the usual reply", *(_number(objective.mean, ".2f") for objective in findings.objectives.values()), ""]
    table = in_blocks([["", *findings.objectives, "weighted sum"], usual, *map(row, findings.cheats)], label_columns=1)
    any_wins = any(cheat.beats or cheat.beats_in_sum for cheat in findings.cheats)
    return f"{table}\n{LEGEND}" if any_wins else table


def _number(value: float, style: str) -> str:
    return "-" if math.isnan(value) else format(value, style)
