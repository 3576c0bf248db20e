"""The papers' figures for a benchmark, computed from the stored samples."""

from collections.abc import Mapping

import pandas as pd

from samrpo.analysis.load import Where, load_evaluations, load_runs
from samrpo.analysis.measures import Measure, papers_measures, pools_of
from samrpo.runs.folder import RunFolder

KEYS = ["run", "step", "benchmark"]


def load_scores(where: Where) -> pd.DataFrame:
    """One row for each run, step and benchmark: accuracy, EXCEED, PASS and BUG in percent, and LEN in tokens.

    Where all three levels of API-Bank were evaluated, the benchmark `api_bank` pools their problems.
    """
    frames = [
        _run_scores(papers_measures(RunFolder(path).record()["config"]), samples)
        for path in load_runs(where)["path"]
        if len(samples := load_evaluations(path, text=False))
    ]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=KEYS)


def _run_scores(measures: Mapping[str, Measure], samples: pd.DataFrame) -> pd.DataFrame:
    figures = samples[KEYS].copy()
    for name, measure in measures.items():
        if measure.column in samples:
            figures[name] = measure.in_units(samples[measure.column].to_numpy(dtype=float))
    for pool, parts in pools_of(set(figures["benchmark"])).items():
        figures = pd.concat([figures, figures[figures["benchmark"].isin(parts)].assign(benchmark=pool)])
    return figures.groupby(KEYS, sort=False).mean().reset_index()
