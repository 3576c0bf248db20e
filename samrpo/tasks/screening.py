"""Screen the data before training: drop problems that cannot be used or are not held out, and report duplicates.

Prompts are compared without regard to case or spacing.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from samrpo import prompts
from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.rewards.reward import Reward, unusable_references
from samrpo.tasks.datasets import Dataset
from samrpo.tasks.files.cells import as_text
from samrpo.tasks.task import Task

log = logging.getLogger(__name__)

ANCHOR_WORDS = 8
"""A held-out question is looked up by this many of its middle words, and only then compared in full."""
Findings = dict[int, str]
"""For each flagged row, the reason."""
Counts = dict[str, int]
CountTokens = Callable[[Problem, float], int | None]
"""Takes a problem and the most tokens allowed. Returns None if its prompt is too long."""


def screen(
    task: Task, count_tokens: CountTokens, training_limit: float, evaluation_limit: float
) -> tuple[Task, dict[str, Counts], int]:
    """Return the task without unusable problems, each data set's counts, and the longest prompt's token count."""
    prompt_sizes: set[int] = set()
    compared = _as_compared(task)

    def inspect(dataset: Dataset, rewards: Sequence[Reward], limit: float) -> dict[str, Findings]:
        over_long = {}
        for row, problem in enumerate(dataset.problems):
            size = count_tokens(problem, limit)
            if size is None:
                over_long[row] = _why_over_long(limit)
            else:
                prompt_sizes.add(size)
        return {
            "over_long_prompts": over_long,
            "unusable_references": unusable_references(rewards, dataset.problems),
            "duplicates": duplicates(compared[dataset]),
        }

    counts = {}
    held_out = [problem for benchmark in task.benchmarks for problem in compared[benchmark]]
    in_training = inspect(task.train, task.rewards, training_limit)
    in_training["benchmark_matches"] = benchmark_matches(compared[task.train], held_out)
    train, counts["train"] = _drop(task.train, in_training, dropped=("over_long_prompts", "unusable_references"))
    leaking = [compared[task.train][row] for row in in_training["benchmark_matches"]]

    benchmarks = []
    for benchmark in task.benchmarks:
        findings = inspect(benchmark, task.eval_rewards, evaluation_limit)
        findings["training_matches"] = training_matches(leaking, compared[benchmark])
        kept, counts[f"eval/{benchmark.name}"] = _drop(benchmark, findings, _kinds_to_drop(benchmark, findings))
        benchmarks.append(kept)
    return replace(task, train=train, benchmarks=benchmarks), counts, max(prompt_sizes)


def _as_compared(task: Task) -> dict[Dataset, Sequence[Problem]]:
    """Return each data set's problems, with prompts that tell them apart.

    Rows for an environment often share one question, or have none, and `reset` makes the problem from their columns.
    """
    datasets = (task.train, *task.benchmarks)
    if not task.toolkit.environment_class:
        return {dataset: dataset.problems for dataset in datasets}

    shared: set[tuple[str, ...]] = {()}
    for dataset in datasets:
        references = defaultdict(list)
        for problem in dataset.problems:
            references[_question(problem)].append(problem.reference)
        most_are_distinct = len(references) > len(dataset.problems) / 2
        for question, own in references.items():
            is_duplicate = most_are_distinct and all(own) and len(set(own)) == 1
            if len(own) > 1 and not is_duplicate:
                shared.add(question)

    def told_apart(problem: Problem) -> Problem:
        return _by_columns(problem) if _question(problem) in shared else problem

    return {dataset: [told_apart(problem) for problem in dataset.problems] for dataset in datasets}


def _by_columns(problem: Problem) -> Problem:
    """Return the problem with a hash of its row as its prompt, or with none if `reset` must make up the problem."""
    cells = {name: as_text(cell) for name, cell in problem.columns.items() if cell is not None}
    if not cells and not problem.reference:
        return replace(problem, prompt="")
    return replace(problem, prompt=digest([_question(problem), problem.reference, cells], length=32))


def _kinds_to_drop(benchmark: Dataset, findings: dict[str, Findings]) -> list[str]:
    """Return the kinds of finding whose rows a benchmark loses.

    A match is dropped from the benchmark, not from training, so that runs with other benchmarks can share the training.
    """
    flagged = findings["over_long_prompts"] | findings["unusable_references"] | findings["training_matches"]
    if len(flagged) < len(benchmark.problems):
        return ["over_long_prompts", "training_matches"]
    # A benchmark that would have nothing left was chosen to measure the training problems, so it keeps them.
    return ["over_long_prompts"]


def duplicates(problems: Sequence[Problem]) -> Findings:
    """Flag each row whose whole prompt repeats an earlier row's."""
    first_rows: dict[str, int] = {}
    found = {}
    for row, problem in enumerate(problems):
        words = _words(message["content"] for message in problem.chat)
        first = first_rows.setdefault(" ".join(words), row)
        if words and first != row:
            found[row] = f"it repeats {problems[first].origin}"
    return found


def benchmark_matches(training: Sequence[Problem], held_out: Sequence[Problem]) -> Findings:
    """Flag each training row whose question contains a whole held-out question, perhaps amid instructions."""
    found: Findings = {}
    for row, held_out_row in _matches(training, held_out):
        found.setdefault(row, f"it holds {held_out[held_out_row].origin}")
    return found


def training_matches(training: Sequence[Problem], held_out: Sequence[Problem]) -> Findings:
    """Flag each held-out row whose question a training question contains, if both have the same answer."""
    found: Findings = {}
    for training_row, row in _matches(training, held_out):
        if _answered_alike(training[training_row], held_out[row]):
            found.setdefault(row, f"the training data holds it, in {training[training_row].origin}")
    return found


def _answered_alike(first: Problem, second: Problem) -> bool:
    """Return whether two problems have one reference or, if they lack it, the same system messages."""
    if first.reference and second.reference:
        return _words([first.reference]) == _words([second.reference])
    return _system_words(first) == _system_words(second)


def _system_words(problem: Problem) -> tuple[str, ...]:
    return _words(message["content"] for message in problem.chat if message["role"] == "system")


def _matches(training: Sequence[Problem], held_out: Sequence[Problem]) -> Iterator[tuple[int, int]]:
    """Yield (training row, held-out row) wherever the training question contains the held-out one."""
    if not training or not held_out:
        return
    by_anchor = defaultdict(list)
    for row, problem in enumerate(held_out):
        words = _question(problem)
        if words:
            start = max(0, (len(words) - ANCHOR_WORDS) // 2)
            anchor = words[start : start + ANCHOR_WORDS]
            by_anchor[anchor].append((_spaced(words), row))

    for row, problem in enumerate(training):
        words = _question(problem)
        text = _spaced(words)
        for anchor in sorted(_anchors(words) & by_anchor.keys()):
            for question, held_out_row in by_anchor[anchor]:
                if question in text:
                    yield row, held_out_row


def _anchors(words: tuple[str, ...]) -> set[tuple[str, ...]]:
    """Return every run of ANCHOR_WORDS words, and the whole question in case it is shorter than that."""
    starts = range(len(words) - ANCHOR_WORDS + 1)
    return {words} | {words[start : start + ANCHOR_WORDS] for start in starts}


def _spaced(words: tuple[str, ...]) -> str:
    """Join the words with a space at each end too, so that only whole words match."""
    return f" {' '.join(words)} "


def _why_over_long(limit: float) -> str:
    size = f"{prompts.MAX_BYTES // 10**6} MB"
    return f"it is over {size}" if limit == math.inf else f"it is over {limit} tokens, or over {size}"


def _drop(dataset: Dataset, findings: dict[str, Findings], dropped: Collection[str]) -> tuple[Dataset, Counts]:
    """Log and count each kind of finding, and remove the rows of the `dropped` kinds."""
    problems = dataset.problems
    left_out = {row for kind in dropped for row in findings[kind]}
    for kind, found in findings.items():
        if not found:
            continue
        first = min(found)
        outcome = "left out" if kind in dropped else "kept"
        message = (
            f"{dataset.name}: {kind.replace('_', ' ')} in {len(found)} of {len(problems)} problems, {outcome}. "
            f"The first is {problems[first].origin}: {found[first].rstrip('.')}."
        )
        if kind in dropped and len(left_out) == len(problems):
            raise UserError(f"{message} No problem remains.")
        log.warning(message)

    kept = [problem for row, problem in enumerate(problems) if row not in left_out]
    counts = {"used": len(kept)} | {kind: len(found) for kind, found in findings.items()}
    return replace(dataset, problems=kept), counts


def _question(problem: Problem) -> tuple[str, ...]:
    return _words(message["content"] for message in problem.chat if message["role"] != "system")


def _words(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the words, or none if the text is past the limit for a prompt."""
    text = " ".join(texts)
    return tuple(text.casefold().split()) if len(text) <= prompts.MAX_BYTES else ()
