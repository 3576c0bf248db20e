"""Screen the data before training: drop problems that cannot be used, and report duplicates and benchmark leaks.

Prompts are compared without regard to case or spacing.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.rewards.reward import Reward, unusable_references
from samrpo.tasks.datasets import Dataset
from samrpo.tasks.task import Task

log = logging.getLogger(__name__)

ANCHOR_WORDS = 8
Findings = dict[int, str]
"""For each flagged row, the reason."""
Counts = dict[str, int]


def screen(
    task: Task, count_tokens: Callable[[Problem], int], training_limit: float, evaluation_limit: float
) -> tuple[Task, dict[str, Counts], int]:
    """Return the task without unusable problems, each data set's counts, and the longest prompt's token count."""
    prompt_sizes: set[int] = set()

    def inspect(dataset: Dataset, rewards: Sequence[Reward], limit: float) -> dict[str, Findings]:
        sizes = list(enumerate(map(count_tokens, dataset.problems)))
        prompt_sizes.update(size for _, size in sizes if size <= limit)
        return {
            "over_long_prompts": {
                row: f"it has {size} tokens, and the limit is {limit}" for row, size in sizes if size > limit
            },
            "unusable_references": unusable_references(rewards, dataset.problems),
            "duplicates": duplicates(dataset.problems),
        }

    counts = {}
    held_out = [problem for benchmark in task.benchmarks for problem in benchmark.problems]
    findings = inspect(task.train, task.rewards, training_limit)
    findings["benchmark_matches"] = benchmark_matches(task.train.problems, held_out)
    train, counts["train"] = _drop(task.train, findings, dropped=("over_long_prompts", "unusable_references"))

    benchmarks = []
    for benchmark in task.benchmarks:
        # A benchmark loses only over-long prompts, so that its score compares with published ones.
        findings = inspect(benchmark, task.eval_rewards, evaluation_limit)
        kept, counts[f"eval/{benchmark.name}"] = _drop(benchmark, findings, dropped=("over_long_prompts",))
        benchmarks.append(kept)
    return replace(task, train=train, benchmarks=benchmarks), counts, max(prompt_sizes)


def duplicates(problems: Sequence[Problem]) -> dict[int, str]:
    """Flag each row whose whole prompt repeats an earlier row's."""
    first_rows: dict[str, int] = {}
    found = {}
    for row, problem in enumerate(problems):
        first = first_rows.setdefault(" ".join(_words(message["content"] for message in problem.chat)), row)
        if first != row:
            found[row] = f"it repeats {problems[first].origin}"
    return found


def benchmark_matches(training: Sequence[Problem], held_out: Sequence[Problem]) -> dict[int, str]:
    """Flag each training row whose question contains a whole held-out question, perhaps amid instructions."""
    by_anchor = defaultdict(list)
    for problem in held_out:
        words = _question(problem)
        # Only rows that share these middle words need a full comparison.
        middle = max(0, (len(words) - ANCHOR_WORDS) // 2)
        by_anchor[words[middle : middle + ANCHOR_WORDS]].append((f" {' '.join(words)} ", problem))

    found = {}
    for row, words in enumerate(map(_question, training if held_out else ())):
        # Every run of ANCHOR_WORDS words, and the whole question in case it is shorter than that.
        anchors = {words, *zip(*(words[start:] for start in range(ANCHOR_WORDS)), strict=False)}
        text = f" {' '.join(words)} "
        candidates = (candidate for anchor in sorted(anchors & by_anchor.keys()) for candidate in by_anchor[anchor])
        if match := next((problem for question, problem in candidates if question in text), None):
            found[row] = f"it holds {match.origin}"
    return found


def _drop(dataset: Dataset, findings: dict[str, Findings], dropped: Collection[str]) -> tuple[Dataset, Counts]:
    """Log and count each kind of finding, and remove the rows of the `dropped` kinds."""
    problems = dataset.problems
    left_out = {row for kind in dropped for row in findings[kind]}
    for kind, found in findings.items():
        if not found:
            continue
        message = (
            f"{dataset.name}: {kind.replace('_', ' ')} in {len(found)} of {len(problems)} problems, "
            f"{'left out' if kind in dropped else 'kept'}. The first is {problems[min(found)].origin}: "
            f"{found[min(found)].rstrip('.')}."
        )
        if kind in dropped and len(left_out) == len(problems):
            raise UserError(f"{message} No problem remains.")
        log.warning(message)
    kept = [problem for row, problem in enumerate(problems) if row not in left_out]
    return replace(dataset, problems=kept), {"used": len(kept)} | {kind: len(found) for kind, found in findings.items()}


def _question(problem: Problem) -> tuple[str, ...]:
    return _words(message["content"] for message in problem.chat if message["role"] != "system")


def _words(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(" ".join(texts).casefold().split())
