"""How near `samrpo pick` comes to the best blend, on the second study's conflict task.

    python benchmarks/pick.py FOLDER [FIRST_SEED]

For each of ten seeds it trains two runs, and picks for three floors. It then samples each picked model again, many
times, and compares it with a grid of the two runs' blends. It takes about 15 minutes on two cores, and resumes.
"""

import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from samrpo.experiments.cli import main
from samrpo.experiments.pick.evaluator import Evaluator
from samrpo.experiments.pick.stored_models import stored_models
from samrpo.runs.folder import find_runs

PAIR = ["-m", "experiment=study2_conflict", "method=gdpo", "task.objectives.correctness.weight=0.5,4"]
FLOORS = (0.6, 0.7, 0.8)
SEEDS = 10
GRID = [(1 - step / 20, step / 20) for step in range(1, 20)]
SAMPLES_OF_GRID = 16
SAMPLES_OF_PICKS = 64
UNDER_FLOOR = 0.02
UNDER_BEST = 0.05


def scores_of(results: Path, blends: list[tuple[float, ...]], samples: int) -> dict[str, pd.DataFrame]:
    """Return the blends' means on all the problems, and on those that did not choose."""
    models = stored_models(list(find_runs(results)))
    evaluator = Evaluator(models, models[0], [f"eval.samples={samples}"])
    evaluator.evaluate(blends)
    choosing, reporting = evaluator.halves()
    problems = {name: [*own, *reporting.problems[name]] for name, own in choosing.problems.items()}

    scores = {}
    for name, half in (("all", replace(choosing, problems=problems)), ("reporting", reporting)):
        means = half.means([evaluator.evaluations[blend] for blend in blends], ["correctness", "length"])
        scores[name] = pd.DataFrame({score: own.means_E for score, own in means.items()})
    return scores


def best_correctness(grid: pd.DataFrame, floor: float) -> float:
    """Return the highest correctness at this length or more, with straight lines between the grid's blends."""
    fine = grid.reindex(np.arange(100 * (len(grid) - 1) + 1) / 100).interpolate()
    return float(fine["correctness"][fine["length"] >= floor].max())


def trial(folder: Path, seed: int) -> list[dict[str, object]]:
    results = folder / f"outputs-{seed}"
    assert main(["run", *PAIR, f"seed={seed}", f"results_dir={results}"]) == 0
    picks = []
    for floor in FLOORS:
        out = folder / f"picked-{seed}-{floor}"
        assert main(["pick", str(results), f"goal.floors.length={floor}", "--out", str(out)]) == 0
        picks.append(json.loads((out / "pick.json").read_text()))

    grids = scores_of(results, GRID, SAMPLES_OF_GRID)
    picked = scores_of(results, [tuple(pick["shares"]) for pick in picks], SAMPLES_OF_PICKS)
    rows = []
    for problems, scores in picked.items():
        for floor, pick, score in zip(FLOORS, picks, scores.itertuples(), strict=True):
            lenient_best = best_correctness(grids[problems], floor - UNDER_FLOOR)
            rows.append(
                {
                    "problems": problems,
                    "floor": floor,
                    "seed": seed,
                    "evaluations": len(pick["tried"]) - len(pick["models"]),
                    "over floor": score.length - floor,
                    "under best": best_correctness(grids[problems], floor) - score.correctness,
                    "under best within 0.02": lenient_best - score.correctness,
                }
            )
    return rows


def summarise(trials: pd.DataFrame) -> pd.DataFrame:
    counted = trials.assign(
        meets=trials["over floor"] >= -UNDER_FLOOR,
        near=trials["under best"] <= UNDER_BEST,
        near_lenient_best=trials["under best within 0.02"] <= UNDER_BEST,
    )
    return counted.groupby(["problems", "floor"]).agg(
        evaluations=("evaluations", "mean"),
        meets=("meets", "sum"),
        least_over=("over floor", "min"),
        near=("near", "sum"),
        mean_loss=("under best", "mean"),
        most_loss=("under best", "max"),
        near_lenient_best=("near_lenient_best", "sum"),
    )


if __name__ == "__main__":
    root = Path(sys.argv[1]).absolute()
    first_seed = int(sys.argv[2]) if len(sys.argv) > 2 else 310
    root.mkdir(exist_ok=True)
    with (root / "log.txt").open("a") as log, redirect_stdout(log), redirect_stderr(log):
        rows = [row for seed in range(first_seed, first_seed + SEEDS) for row in trial(root, seed)]
    pd.DataFrame(rows).round(4).to_csv(root / "trials.csv", index=False)
    print(summarise(pd.DataFrame(rows)).round(3).to_string())
