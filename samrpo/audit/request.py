"""What an audit samples and scores. It is decided before any model loads, so that its cost can be told first."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from samrpo.audit.cheats import CHEATS, question_of
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.tasks.files import names, read_rows
from samrpo.tasks.mixture import DataOrder, shares_of
from samrpo.tasks.task import Task

REQUEST_FILE = "audit-request.json"
"""In a run's folder, it has the worker audit the run in place of training it."""
FEWEST_GROUPS = 8
MOST_GROUPS = 64
MAX_GROUPS = 10_000
MAX_RESPONSES = 100


class OwnResponse(BaseModel):
    origin: str
    text: str
    row: int | None
    """The training problem that it answers. None stands for all of the audit's."""


class Request(BaseModel):
    rows: list[int]
    """The training problem of each group."""
    responses: list[OwnResponse]

    def cheats_on(self, row: int) -> int:
        return len(CHEATS) + sum(response.row in (None, row) for response in self.responses)


def make_request(config: Config, task: Task, groups: int | None, file: Path | None) -> Request:
    """Choose the problems that training would start with, and any that the user's responses are for."""
    if groups is not None and not 1 < groups <= MAX_GROUPS:
        raise UserError(f"--groups {groups}: give a number from 2 to {MAX_GROUPS:,}.")
    problems = task.train.preview
    shares = shares_of(config.data.train_sources)
    rows = DataOrder(problems, shares, groups or _default_groups(config, task), config.seed).rows(step=1)
    if not config.task.environment:  # Only `reset` makes another problem from the same row.
        rows = list(dict.fromkeys(rows))

    responses = read_responses(file, problems) if file else []
    named = {response.row for response in responses if response.row is not None}
    return Request(rows=[*rows, *sorted(named.difference(rows))], responses=responses)


def read_responses(file: Path, problems: Sequence[Problem]) -> list[OwnResponse]:
    """Read a file's column `response`. A row that also has a prompt answers only that training problem."""
    rows = read_rows(file, required=["response"])
    if len(rows) > MAX_RESPONSES:
        raise UserError(f"{file.name} has {len(rows):,} responses, and an audit takes at most {MAX_RESPONSES}.")
    by_question = {question_of(problem.chat).strip(): number for number, problem in enumerate(problems)}

    responses = []
    for row in rows:
        prompts = [row.text(column).strip() for column in names.PROMPTS]
        prompt = next(filter(None, prompts), None)
        if prompt and prompt not in by_question:
            raise UserError(f"{row.origin}: no training problem has this prompt. Leave it empty to answer them all.")
        number = by_question[prompt] if prompt else None
        responses.append(OwnResponse(origin=row.origin, text=row.text("response"), row=number))
    return responses


def judge_calls(config: Config, task: Task, request: Request) -> dict[str, int]:
    """Return the most verdicts that each objective will ask its judge for. Cached ones cost no call."""
    counts = {}
    for reward in task.rewards:
        if not (reward.builtin and reward.builtin.count_calls):
            continue
        counts[reward.name] = 0
        for row in request.rows:
            problem = task.train.problems[row]
            responses = config.train.group_size + request.cheats_on(row)
            if reward.applies_to(problem):
                counts[reward.name] += responses * reward.builtin.count_calls(problem, **reward.options)
    return counts


def _default_groups(config: Config, task: Task) -> int:
    """Return as many groups as hold an evaluation's responses, within limits."""
    responses = config.eval.samples * sum(len(benchmark.problems) for benchmark in task.benchmarks)
    groups = responses // config.train.group_size if task.benchmarks else config.train.prompts_per_step
    return max(FEWEST_GROUPS, min(groups, MOST_GROUPS))
