"""The table printed at the end of a launch: each score before and after training, with its spread over seeds."""

from collections.abc import Iterator, Sequence

import pandas as pd

from samrpo.analysis.goal import goal_notes, goal_sentence
from samrpo.analysis.load import UNSCORED, load_metrics, load_problem_scores, load_runs, load_scores
from samrpo.analysis.measures import CORRECTNESS_REWARDS, PAPERS_MEASURES, tenth_of
from samrpo.analysis.provenance import best_note, commits_note
from samrpo.analysis.results import Where, load_results, open_runs
from samrpo.analysis.run import SMALL_SCALE, is_small
from samrpo.analysis.sweeps import sweeps_of
from samrpo.analysis.tables.before_and_after import BeforeAndAfter, mean_text
from samrpo.analysis.tables.terminal import in_blocks
from samrpo.runs.scores import COUNTS, SCORE_PREFIXES
from samrpo.text import printable

LEGEND = "Mean before -> after training; ± is the standard deviation over seeds, where there are several."


def summary_table(where: Where) -> str:
    """Return the summary as text. Its means count only complete runs, and a note names the others."""
    runs = load_runs(where)
    parts = _split_by_task(runs)
    paragraphs = [section for part in parts for section in _sections(part)]
    paragraphs += ["\n".join(lines) for lines in (_answers(runs), _notes(runs, parts)) if lines]
    return "\n\n".join(paragraphs)


def _answers(runs: pd.DataFrame) -> list[str]:
    """Return what a report would say of each sweep's goal, floors and Pareto front."""
    sweeps = sweeps_of(load_results(runs["path"]).runs)
    lines = []
    for sweep in sweeps:
        prefix = f"{sweep.title}: " if len(sweeps) > 1 else ""
        lines += [printable(prefix + line) for line in (goal_sentence(sweep), *goal_notes(sweep)) if line]
    return lines


def _notes(runs: pd.DataFrame, parts: Sequence[pd.DataFrame]) -> list[str]:
    unfinished = runs[runs["status"] != "complete"]
    notes = [f"Missing: {run['label']} seed={run['seed']} ({run['status']})" for _, run in unfinished.iterrows()]
    notes += [_commits_note(part) for part in parts]

    records = [run.record for run in open_runs(runs["path"])]
    notes.append(best_note(record for record in records if record["status"] == "complete"))
    if runs["train.steps"].any():
        notes.append(LEGEND)
    if any(is_small(record) for record in records):
        notes.append(SMALL_SCALE)
    return [note for note in notes if note]


def _split_by_task(runs: pd.DataFrame) -> list[pd.DataFrame]:
    """Split the runs by task, if each task has benchmarks of its own.

    The tasks then share no table. Each part is loaded again, so that its labels tell apart only its own runs.
    """
    tasks = [task for _, task in runs.groupby("task.name", sort=False)]
    if len(tasks) < 2:
        return [runs]
    seen: set[str] = set()
    for task in tasks:
        benchmarks = {str(name) for names in task["data.eval"] for name in names}
        if not benchmarks or not benchmarks.isdisjoint(seen):
            return [runs]
        seen |= benchmarks
    return [load_runs(task["path"]) for task in tasks]


def _sections(runs: pd.DataFrame) -> list[str]:
    complete = runs[runs["status"] == "complete"]
    if complete.empty:
        return []
    return [*_reward_sections(runs, complete), *_papers_section(complete)]


def _reward_sections(runs: pd.DataFrame, complete: pd.DataFrame) -> Iterator[str]:
    """Yield a section for each benchmark, and one of training rewards for the runs that were not evaluated."""
    evaluations = load_problem_scores(complete["path"])
    steps = complete.set_index("run")["train.steps"]
    for benchmark in dict.fromkeys(evaluations.get("benchmark", [])):
        rows = evaluations[evaluations["benchmark"] == benchmark]
        before = rows[rows["step"] == 0]
        after = rows[rows["step"] == rows["run"].map(steps)]
        yield BeforeAndAfter(runs, before, after).text(f"Held out: {benchmark}")

    if complete["run"].isin(evaluations["run"]).all():
        return
    metrics = load_metrics(complete["path"]).rename(columns={metric: column for column, metric in COUNTS.items()})
    unevaluated = metrics[~metrics["run"].isin(evaluations["run"])]
    if len(unevaluated):
        last = unevaluated["run"].map(steps)
        window = last.map(tenth_of)
        before = unevaluated[unevaluated["step"] <= window]
        after = unevaluated[unevaluated["step"] > last - window]
        yield BeforeAndAfter(runs, before, after).text(
            "Training rewards, first and last tenth of the steps (no evaluation)"
        )


def _papers_section(complete: pd.DataFrame) -> Iterator[str]:
    """Yield the final scores in the papers' terms, if some run has one of the papers' correctness rewards."""
    rewards = complete.filter(regex=r"^task\..*\.reward$")  # As in task.objectives.length.reward.
    papers_graders = [reward for reward in CORRECTNESS_REWARDS if reward in PAPERS_MEASURES]
    if not rewards.isin(papers_graders).any(axis=None):
        return
    scores = load_scores(complete["path"])
    if "accuracy" not in scores and "PASS" not in scores:
        return

    names = scores.columns.drop(["run", "step", "benchmark"])
    figures = [name for name in names if not (name.endswith(UNSCORED) or name.startswith(SCORE_PREFIXES))]
    final = scores.merge(complete[["run", "label", "train.steps"]]).query("step == `train.steps`")
    table = [["", "", *figures]]
    for (label, benchmark), rows in final.groupby(["label", "benchmark"], sort=False):
        shares = rows.filter(like=UNSCORED).mean() / 100
        cells = [mean_text(rows[figure], digits=1, unscored=shares.get(figure + UNSCORED, 0)) for figure in figures]
        table.append([str(label), str(benchmark), *cells])
    yield f"Final model, in the papers' terms (percent; LEN in tokens)\n{in_blocks(table, label_columns=2)}"


def _commits_note(runs: pd.DataFrame) -> str:
    complete = runs[runs["status"] == "complete"]
    groups = []
    for label, setting in complete.groupby("label", sort=False):
        records = [run.record for run in open_runs(setting["path"])]
        groups.append((str(label), records))
    return commits_note(groups)
