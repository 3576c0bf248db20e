"""Before training: leave out problems that cannot be used, and report those and any that look wrong.

Problems that repeat, within a data set or between training and a benchmark. Case and spacing do not count.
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
"""For each row at fault, the reason."""
Counts = dict[str, int]


def screen(
    task: Task, count_tokens: Callable[[Problem], int], training_limit: float, evaluation_limit: float
) -> tuple[Task, dict[str, Counts], int]:
    """The task without its unusable problems, each data set's counts for the run's record, and the longest prompt."""
    fitting: set[int] = set()

    def inspect(dataset: Dataset, rewards: Sequence[Reward], limit: float) -> dict[str, Findings]:
        sizes = list(enumerate(map(count_tokens, dataset.problems)))
        fitting.update(size for _, size in sizes if size <= limit)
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
    train, counts["train"] = _apply(task.train, findings, dropped=("over_long_prompts", "unusable_references"))

    benchmarks = []
    for benchmark in task.benchmarks:
        # A benchmark keeps all that the model can read, so that its score compares with published ones.
        findings = inspect(benchmark, task.eval_rewards, evaluation_limit)
        kept, counts[f"eval/{benchmark.name}"] = _apply(benchmark, findings, dropped=("over_long_prompts",))
        benchmarks.append(kept)
    return replace(task, train=train, benchmarks=benchmarks), counts, max(fitting)


def duplicates(problems: Sequence[Problem]) -> dict[int, str]:
    """Each row whose whole prompt repeats an earlier row's."""
    first_rows: dict[str, int] = {}
    found = {}
    for row, problem in enumerate(problems):
        first = first_rows.setdefault(" ".join(_words(message["content"] for message in problem.chat)), row)
        if first != row:
            found[row] = f"it repeats {problems[first].origin}"
    return found


def benchmark_matches(training: Sequence[Problem], held_out: Sequence[Problem]) -> dict[int, str]:
    """Each training row whose question holds a held-out one whole, perhaps amid instructions."""
    by_anchor = defaultdict(list)
    for problem in held_out:
        words = _question(problem)
        # Only rows that share these middle words need a full comparison.
        middle = max(0, (len(words) - ANCHOR_WORDS) // 2)
        by_anchor[words[middle : middle + ANCHOR_WORDS]].append((f" {' '.join(words)} ", problem))

    found = {}
    for row, words in enumerate(map(_question, training if held_out else ())):
        anchors = {words, *zip(*(words[start:] for start in range(ANCHOR_WORDS)), strict=False)}
        text = f" {' '.join(words)} "
        candidates = (candidate for anchor in sorted(anchors & by_anchor.keys()) for candidate in by_anchor[anchor])
        if match := next((problem for question, problem in candidates if question in text), None):
            found[row] = f"it holds {match.origin}"
    return found


def _apply(dataset: Dataset, findings: dict[str, Findings], dropped: Collection[str]) -> tuple[Dataset, Counts]:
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
