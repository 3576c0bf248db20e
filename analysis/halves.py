"""Split the held-out problems into a half that chooses a model and a half that reports on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from samrpo.analysis.blends import Means
from samrpo.analysis.measures import Measure, measures_by_name, scored_benchmarks, scores_of
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import Estimate, linearised, mean_of
from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.runs.scores import problem_scores
from samrpo.versions import Record

FEWEST_PROBLEMS = 4
"""Each half needs two, to have a spread."""

Evaluation = Sequence[Path]
"""One model's stored responses: a file for each benchmark."""


@dataclass(frozen=True)
class Half:
    record: Record
    """That of a run of no steps, which says how every model is evaluated."""
    problems: Mapping[str, Sequence[int]]
    """By benchmark, in the order of an evaluation's files."""

    @property
    def size(self) -> int:
        return sum(len(problems) for problems in self.problems.values())

    def estimates(self, evaluation: Evaluation) -> dict[str, tuple[Estimate, Measure]]:
        """Return each objective and metric that has a score, as a mean over the benchmarks that score it."""
        run = self._as_run(evaluation)
        found = {}
        for name, measure in measures_by_name(run).items():
            scores = scores_of([run], measure, scored_benchmarks([run], measure, run.benchmarks))
            if scores:
                found[name] = mean_of(scores), measure
        return found

    def means(self, evaluations: Sequence[Evaluation], names: Sequence[str]) -> dict[str, Means]:
        """Return these scores' means in each evaluation, with the covariance that the choice of problems gives them."""
        runs = [self._as_run(evaluation) for evaluation in evaluations]
        measures = measures_by_name(*runs)
        found = {}
        for name in names:
            tables = _tables(runs, measures[name])
            if not tables:
                raise UserError(f"Some model has {name} scored on too few held-out problems for a goal to use it.")
            means_E = np.mean([table.mean(axis=0) for table in tables], axis=0)
            covariances = [np.atleast_2d(np.cov(table.T)) / len(table) for table in tables]
            found[name] = Means(means_E, np.mean(covariances, axis=0) / len(tables))
        return found

    def _as_run(self, evaluation: Evaluation) -> Run:
        frames = []
        for (benchmark, problems), file in zip(self.problems.items(), evaluation, strict=True):
            scores = pd.DataFrame(problem_scores(file, config=self.record["config"]))
            frames.append(scores[scores["problem"].isin(problems)].assign(step=0, benchmark=benchmark))
        return Run(self.record, "complete", pd.DataFrame(), pd.concat(frames))


def split(record: Record, prompts: Mapping[str, Mapping[int, str]]) -> tuple[Half, Half]:
    """Return the half that chooses and the half that reports, given each benchmark's prompts by problem.

    Problems are dealt out in order of length, so that the halves are alike. No model's scores have a say.
    """
    choosing = {}
    reporting = {}
    for benchmark, own in prompts.items():
        if len(own) < FEWEST_PROBLEMS:
            raise UserError(
                f"{benchmark} has {len(own)} held-out problem(s), and a pick needs {FEWEST_PROBLEMS} or more. "
                "Give it another data.eval, or a higher eval.limit."
            )
        keys = {problem: (len(prompt), digest(prompt)) for problem, prompt in own.items()}
        ordered = sorted(keys, key=keys.__getitem__)
        # Dealt as A B B A, or one half would always get the shorter of a pair.
        choosing[benchmark] = sorted(ordered[::4] + ordered[3::4])
        reporting[benchmark] = sorted(ordered[1::4] + ordered[2::4])
    return Half(record, choosing), Half(record, reporting)


def _tables(runs: Sequence[Run], measure: Measure) -> list[np.ndarray]:
    """Return problems x runs, without gaps, for each benchmark on which every run scored two problems or more."""
    tables = []
    for benchmark in runs[0].benchmarks:
        columns = [pd.Series(values, problems) for problems, values in (measure.of(run, benchmark) for run in runs)]
        table = pd.concat(columns, axis=1).dropna(how="all")
        if table.count().min() > 1:
            tables.append(linearised(table.to_numpy()))
    return tables
