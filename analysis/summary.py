"""The table printed at the end of a launch: each score before and after training, with its spread over seeds."""

from collections.abc import Iterator, Sequence

import pandas as pd

from samrpo.analysis.load import UNSCORED, load_metrics, load_problem_scores, load_runs, load_scores
from samrpo.analysis.measures import CORRECTNESS_REWARDS, PAPERS_MEASURES, label_of, tenth_of, unscored_text
from samrpo.analysis.provenance import best_note, commits_note
from samrpo.analysis.results import Where, open_runs
from samrpo.analysis.run import SMALL_SCALE, is_small
from samrpo.runs.scores import COUNTS
from samrpo.text import aligned

LEGEND = "Mean before -> after training; ± is the standard deviation over seeds, where there are several."
DIGITS = {"tokens": 1, "calls": 2}


def summary_table(where: Where) -> str:
    """Return the summary as text. Its means count only complete runs, and a note names the others."""
    runs = load_runs(where)
    parts = _split_by_task(runs)
    paragraphs = [section for part in parts for section in _sections(part)]
    notes = _notes(runs, parts)
    if notes:
        paragraphs.append("\n".join(notes))
    return "\n\n".join(paragraphs)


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
        yield _section(f"Held out: {benchmark}", runs, before, after)

    metrics = load_metrics(complete["path"]).rename(columns={metric: column for column, metric in COUNTS.items()})
    unevaluated = metrics[~metrics["run"].isin(evaluations["run"])]
    if len(unevaluated):
        last = unevaluated["run"].map(steps)
        window = last.map(tenth_of)
        before = unevaluated[unevaluated["step"] <= window]
        after = unevaluated[unevaluated["step"] > last - window]
        yield _section("Training rewards, first and last tenth of the steps (no evaluation)", runs, before, after)


def _section(title: str, runs: pd.DataFrame, before: pd.DataFrame, after: pd.DataFrame) -> str:
    """Return a table with a row for each setting, from the runs' scores before and after training."""
    rewards = after.filter(regex="^(reward|metric)/").columns
    # Leave out rewards that the method adds, such as DAPO's length penalty: they are not the task's scores.
    columns = [column for column in rewards if _config_key(column) in runs] + ["tokens"]
    if "calls" in after and (before["calls"].any() or after["calls"].any()):
        columns.append("calls")
    headings = [label_of(column, columns) for column in columns]

    table = [["", "seeds", *headings]]
    for label, members in runs.groupby("label", sort=False):
        start = before[before["run"].isin(members["run"])]
        end = after[after["run"].isin(members["run"])]
        seeds = end["run"].nunique()
        if not seeds and (members["status"] == "complete").all():
            continue  # Its scores are in another section.
        row = [str(label), str(seeds) if seeds == len(members) else f"{seeds} of {len(members)}"]
        for column in columns:
            cell = _figure(end, column)
            if members["train.steps"].any() and start[column].notna().any():
                cell = f"{_figure(start, column, with_spread=False)} -> {cell}"
            row.append(cell)
        table.append(row)
    return f"{title}\n{aligned(table)}"


def _figure(rows: pd.DataFrame, column: str, with_spread: bool = True) -> str:
    """Return the mean over runs of each run's mean over its rows, which are problems or training steps."""
    unscored = 0.0
    if "responses" in rows:
        unscored = rows[f"unscored/{column}"].sum() / max(1, rows["responses"].sum())
    digits = DIGITS.get(column, 3)
    return _cell(rows.groupby("run")[column].mean(), digits, unscored, with_spread)


def _config_key(column: str) -> str:
    """Return the config key that names a column's reward: `task.objectives.length.reward` for `reward/length`."""
    kind, _, name = column.partition("/")
    section = "objectives" if kind == "reward" else "metrics"
    return f"task.{section}.{name}.reward"


def _papers_section(complete: pd.DataFrame) -> Iterator[str]:
    """Yield the final scores in the papers' terms, if some run has one of the papers' correctness rewards."""
    rewards = complete.filter(regex=r"^task\..*\.reward$")  # As in task.objectives.length.reward.
    papers_graders = [reward for reward in CORRECTNESS_REWARDS if reward in PAPERS_MEASURES]
    if not rewards.isin(papers_graders).any(axis=None):
        return
    scores = load_scores(complete["path"])
    if "accuracy" not in scores and "PASS" not in scores:
        return

    figures = [name for name in scores.columns.drop(["run", "step", "benchmark"]) if not name.endswith(UNSCORED)]
    final = scores.merge(complete[["run", "label", "train.steps"]]).query("step == `train.steps`")
    table = [["", "", *figures]]
    for (label, benchmark), rows in final.groupby(["label", "benchmark"], sort=False):
        shares = rows.filter(like=UNSCORED).mean() / 100
        cells = [_cell(rows[figure], digits=1, unscored=shares.get(figure + UNSCORED, 0)) for figure in figures]
        table.append([str(label), str(benchmark), *cells])
    yield f"Final model, in the papers' terms (percent; LEN in tokens)\n{aligned(table)}"


def _commits_note(runs: pd.DataFrame) -> str:
    complete = runs[runs["status"] == "complete"]
    groups = []
    for label, setting in complete.groupby("label", sort=False):
        records = [run.record for run in open_runs(setting["path"])]
        groups.append((str(label), records))
    return commits_note(groups)


def _cell(by_seed: "pd.Series[float]", digits: int, unscored: float, with_spread: bool = True) -> str:
    if not by_seed.count():
        return "-"
    text = f"{by_seed.mean():.{digits}f}"
    if with_spread and by_seed.count() > 1:
        text += f" ± {by_seed.std():.{digits}f}"
    return f"{text} ({unscored_text(unscored)})" if unscored > 0 else text
