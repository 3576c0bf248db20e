"""`train.keep_best`: choose among a run's evaluated steps by its goal, on the first benchmark."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from samrpo.config import Config
from samrpo.runs.checkpoints import why_best
from samrpo.runs.folder import RunFolder
from samrpo.runs.goal import Goal, columns_by_name
from samrpo.runs.scores import ProblemScores, mean_score, problem_scores, share_unscored
from samrpo.tasks.task import Task
from samrpo.training.evaluation import is_evaluation_step

log = logging.getLogger(__name__)

NONE_MET = "train.keep_best has no model for %s, as no evaluated step met the floors."


def new_best(config: Config, task: Task, folder: RunFolder, step: int) -> dict[str, Any] | None:
    """Return the record for best.json if this step's model is the run's best so far, and otherwise None."""
    if step == 0 or not is_evaluation_step(config, step):
        return None
    settings = config.model_dump()
    goal = Goal.of_best_checkpoint(settings)
    if not goal or "trained_by" in folder.record():  # Such a run only evaluates another's models.
        return None

    benchmark = task.benchmarks[0]
    problems = problem_scores(folder.eval_file(step, 0))
    scores = _scores(settings, goal, problems)
    unscored = [name for name, score in scores.items() if math.isnan(score)]
    if unscored:
        log.warning("train.keep_best keeps nothing, as %s has no score on %s.", unscored[0], benchmark.name)
        return None

    earlier = why_best(folder.checkpoints.best)
    on_benchmark = {"benchmark": benchmark.name, "sha256": benchmark.sha256}
    is_comparable = goal_of_best(earlier) == goal and on_benchmark.items() <= earlier.items()
    if goal.missed(scores):
        if step == config.train.steps and not is_comparable:
            log.warning(NONE_MET, goal)
        return None
    if is_comparable and scores[goal.maximize] <= _current_score(settings, goal, folder, earlier):
        return None

    column = columns_by_name(settings)[goal.maximize]
    best = {"step": step, **on_benchmark, "objective": goal.maximize, "score": scores[goal.maximize]}
    best["unscored"] = share_unscored(problems, column)
    return best | {"floors": goal.floors} if goal.floors else best


def goal_of_best(best: Mapping[str, Any]) -> Goal | None:
    """Return the goal by which a best.json's model was chosen, or None for an empty record."""
    return Goal(best["objective"], best.get("floors", {})) if best else None


def _scores(settings: Mapping[str, Any], goal: Goal, problems: ProblemScores) -> dict[str, float]:
    columns = columns_by_name(settings)
    return {name: mean_score(problems, columns[name], settings) for name in goal.names}


def _current_score(settings: Mapping[str, Any], goal: Goal, folder: RunFolder, best: Mapping[str, Any]) -> float:
    """Return an earlier best model's score, from its evaluation if possible, as that may have been scored again."""
    file = folder.eval_file(best["step"], 0)
    if not file.exists():
        return float(best["score"])
    scores = _scores(settings, goal, problem_scores(file))
    return -math.inf if goal.missed(scores) else scores[goal.maximize]
