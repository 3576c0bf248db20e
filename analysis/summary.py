"""The table printed at the end of a launch: each score before and after training, with its spread over seeds."""

from collections.abc import Iterator

import pandas as pd

from samrpo.analysis.load import load_evaluations, load_metrics, load_runs, load_scores
from samrpo.analysis.measures import CORRECTNESS_REWARDS, PAPERS_MEASURES, label_of, tenth_of
from samrpo.analysis.provenance import best_note, commits_note
from samrpo.analysis.results import Where, open_runs
from samrpo.analysis.run import SMALL_SCALE, is_small
from samrpo.text import aligned

LEGEND = "Mean before -> after training; ± is the standard deviation over seeds, where there are several."


def summary_table(where: Where) -> str:
    """Return the summary as text. Its means count only complete runs, and a note names the others."""
    runs = load_runs(where)
    parts = _split_by_task(runs)
    sections = [section for part in parts for section in _sections(part)]
    missing = [
        f"Missing: {run['label']} seed={run['seed']} ({run['status']})"
        for _, run in runs[runs["status"] != "complete"].iterrows()
    ]
    best = best_note(run.record for run in open_runs(runs["path"]) if run.record["status"] == "complete")
    notes = [*missing, *map(_commits_note, parts), best, LEGEND if runs["train.steps"].any() else "", _scale_note(runs)]
    return "\n\n".join(filter(None, [*sections, "\n".join(filter(None, notes))]))


def _split_by_task(runs: pd.DataFrame) -> list[pd.DataFrame]:
    """Label each task's runs separately if the tasks share no benchmark: they then share no table either."""
    tasks = [own for _, own in runs.groupby("task.name", sort=False)]
    benchmarks = [{str(name) for names in own["data.eval"] for name in names} for own in tasks]
    apart = len(tasks) > 1 and all(benchmarks) and sum(map(len, benchmarks)) == len(set().union(*benchmarks))
    return [load_runs(own["path"]) for own in tasks] if apart else [runs]


def _sections(runs: pd.DataFrame) -> list[str]:
    complete = runs[runs["status"] == "complete"]
    return [*_reward_sections(runs, complete), *_papers_section(complete)] if len(complete) else []


def _reward_sections(runs: pd.DataFrame, complete: pd.DataFrame) -> Iterator[str]:
    """Yield a section for each benchmark, and one of training rewards for the runs that were not evaluated."""
    evaluations = load_evaluations(complete["path"], text=False)
    steps = complete.set_index("run")["train.steps"]
    for benchmark, rows in evaluations.groupby("benchmark", sort=False) if len(evaluations) else ():
        before, after = rows[rows["step"] == 0], rows[rows["step"] == rows["run"].map(steps)]
        yield _section(f"Held out: {benchmark}", runs, before, after)

    rows = load_metrics(complete["path"]).rename(columns={"tokens/mean": "tokens"})
    rows = rows[~rows["run"].isin(evaluations["run"])]
    if len(rows):
        last = rows["run"].map(steps)
        window = last.map(tenth_of)
        before, after = rows[rows["step"] <= window], rows[rows["step"] > last - window]
        yield _section("Training rewards, first and last tenth of the steps (no evaluation)", runs, before, after)


def _section(title: str, runs: pd.DataFrame, before: pd.DataFrame, after: pd.DataFrame) -> str:
    # Leave out rewards that the method adds, such as DAPO's length penalty: they are not the task's scores.
    columns = [*(c for c in after.filter(regex="^(reward|metric)/").columns if _config_key(c) in runs), "tokens"]
    start, end = (rows.groupby("run")[columns].mean() for rows in (before, after))
    table = [["", "seeds", *(label_of(column, columns) for column in columns)]]
    for label, members in runs.groupby("label", sort=False):
        own = end.index.intersection(list(members["run"]))
        if own.empty and (members["status"] == "complete").all():
            continue
        row = [str(label), str(len(own)) if len(own) == len(members) else f"{len(own)} of {len(members)}"]
        for column in columns:
            digits, first = 1 if column == "tokens" else 3, start[column].reindex(own).mean()
            arrow = f"{first:.{digits}f} -> " if members["train.steps"].any() and pd.notna(first) else ""
            row.append(arrow + _mean_and_std(end.loc[own, column], digits))
        table.append(row)
    return "\n".join([title, aligned(table), *_unscored_notes(runs, pd.concat([before, after]), columns)])


def _unscored_notes(runs: pd.DataFrame, rows: pd.DataFrame, columns: list[str]) -> Iterator[str]:
    """Yield how many samples lack each score, since a mean over only the scored ones can mislead."""
    rows = rows[~rows.index.duplicated()]
    for column in columns:
        key, name = _config_key(column), label_of(column, columns)
        scores = rows.loc[rows["run"].isin(runs.dropna(subset=key)["run"]), column] if key in runs else rows[column]
        if scores.isna().any():
            yield f"No {name} score for {scores.isna().sum()} of {len(scores)}; the means leave those out."


def _config_key(column: str) -> str:
    prefix, _, name = column.partition("/")
    return f"task.{'objectives' if prefix == 'reward' else 'metrics'}.{name}.reward"


def _papers_section(complete: pd.DataFrame) -> Iterator[str]:
    scores = load_scores(complete["path"])
    graders = PAPERS_MEASURES.keys() & CORRECTNESS_REWARDS
    is_papers = complete.filter(regex=r"^task\..*\.reward$").isin(list(graders)).any(axis=None)
    if not (is_papers and {"accuracy", "PASS"} & set(scores.columns)):
        return
    figures = list(scores.columns.drop(["run", "step", "benchmark"]))
    final = scores.merge(complete[["run", "label", "train.steps"]]).query("step == `train.steps`")
    table = [
        [str(label), str(benchmark), *(_mean_and_std(rows[figure], 1) for figure in figures)]
        for (label, benchmark), rows in final.groupby(["label", "benchmark"], sort=False)
    ]
    yield f"Final model, in the papers' terms (percent; LEN in tokens)\n{aligned([['', '', *figures], *table])}"


def _commits_note(runs: pd.DataFrame) -> str:
    settings = runs[runs["status"] == "complete"].groupby("label", sort=False)["path"]
    return commits_note((str(label), [run.record for run in open_runs(paths)]) for label, paths in settings)


def _scale_note(runs: pd.DataFrame) -> str:
    settings = runs.reindex(columns=["model.path", "task.name", "scale"]).itertuples(index=False)
    return SMALL_SCALE if any(is_small(*setting) for setting in settings) else ""


def _mean_and_std(values: "pd.Series[float]", digits: int) -> str:
    spread = f" ± {values.std():.{digits}f}" if values.count() > 1 else ""
    return f"{values.mean():.{digits}f}{spread}" if values.count() else "-"
