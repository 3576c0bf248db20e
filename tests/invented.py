"""Runs with made-up scores, for testing and timing the analysis. The configs are real; nothing is trained."""

import functools
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from samrpo.advantages.stages import fixed_weights
from samrpo.analysis.results import load_results
from samrpo.config.task import ObjectiveConfig
from samrpo.experiments.commands.reproduce import compose_reproduction
from samrpo.experiments.launch.identity import identity, run_id
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.pretrained import ModelSource
from samrpo.rewards.reward import Reward
from samrpo.runs.folder import RunFolder
from samrpo.tasks.datasets import Dataset
from samrpo.tasks.task import Task

MARKUP = "</div><script>document.title = 'ran'</script><b>{{ 6 * 7 }}"


@functools.cache
def paper_configs(name, *overrides):
    """Return a reproduction's configs for seed 0. `with_seeds` is quicker than composing each seed."""
    return compose_reproduction(name, ["seed=0", "cluster=slurm", *overrides])


def sweep_configs(*overrides):
    return compose_sweep(overrides, multirun=True)


def with_seeds(configs, seeds=(0, 1, 2)):
    return [c.model_copy(update={"seed": seed}) for c in configs for seed in (seeds if c.trains else (0,))]


def with_parts(configs, keys, name="checks"):
    """Add an objective with parts to each config. Its invented scores apply one to three of them to a problem."""
    entry = ObjectiveConfig(reward="invented.checks", parts=list(keys))
    tasks = [c.task.model_copy(update={"objectives": c.task.objectives | {name: entry}}) for c in configs]
    return [c.model_copy(update={"task": task}) for c, task in zip(configs, tasks, strict=True)]


def chance(config, step, benchmark, column):
    """Return the probability of a score of 1 on a problem of average difficulty."""
    return 0.5 if step else 0.3


def invent_folder(root, config, chance=chance, status="complete", problems=20, steps=5, text="", spread=0.1):
    """Write a run's folder. `steps` replaces a length in epochs, and `spread` bounds each problem's difficulty."""
    if config.train.epochs:
        config = config.model_copy(update={"train": config.train.model_copy(update={"steps": steps})})
    counted = identity(config, _task(config), ModelSource(config.model.path))
    counted |= {"epochs": config.train.epochs} if config.train.epochs else {}
    folder, rng = RunFolder(root / "runs" / run_id(counted)), np.random.default_rng(int(run_id(counted), 16))
    record = {"config": config.model_dump(), "method_options": config.method_options, "identity": counted}
    folder.update(id=run_id(counted), status=status, versions=config.task.versions, **record)

    names = [objective.name for objective in config.objectives]
    entries = {f"reward/{name}": config.task.objectives[name] for name in names}
    entries |= {f"metric/{name}": entry for name, entry in config.task.metrics.items()}
    curves = pd.DataFrame({"step": np.arange(1, config.train.steps + 1)})
    for name in (f"{kind}/{name}" for kind in ("reward", "saturation", "weight") for name in names):
        curves[name] = 0.3 + 0.5 * curves["step"] / config.train.steps + 0.1 * rng.random(len(curves))
    curves = curves.assign(**_method_metrics(config, curves, rng))
    curves = pd.concat([curves, _curves_of_parts(config, curves, rng)], axis=1)
    curves = curves.assign(**{"share/conflicts": 0.2, "share/kept": 0.9, "tokens/mean": 30.0})
    folder.metrics.path.write_text(curves.to_json(orient="records", lines=True) if len(curves) else "")

    (folder.path / "eval").mkdir(exist_ok=True)
    problem = np.repeat(np.arange(problems), config.eval.samples)
    for number, benchmark in enumerate(config.data.eval):
        ease = np.random.default_rng(zlib.crc32(benchmark.encode())).uniform(-spread, spread, problems)[problem]
        for step in {0, config.train.steps, *range(0, config.train.steps, config.eval.every or config.train.steps + 1)}:
            rows = {"step": step, "benchmark": benchmark, "problem": problem, "response": text, "tokens": 10 + problem}
            rows |= {"prompt": problem.astype(str), "reference": ""}
            for column, entry in entries.items():
                own = [f"{column}/{key}" for key in entry.parts] if entry.parts else [column]
                chances = np.array([[chance(config, step, benchmark, name)] for name in own]) + ease
                scores = 1.0 * (rng.random(chances.shape) < chances)
                if entry.parts:
                    scores[~_applies(len(own), problems, benchmark)[:, problem]] = np.nan
                    rows[column] = np.nanmean(scores, axis=0)
                rows |= dict(zip(own, scores, strict=True))
            rows = {name: np.broadcast_to(values, problem.shape) for name, values in rows.items()}
            pq.write_table(pa.table(rows), folder.eval_file(step, number))
    return folder


def store_group(folder, step, response=MARKUP, copies=1):
    """Store the group of the paper's Figure 1 as a step's samples."""
    rewards = {"reward/format": [0.97, 0.99, 1, 0.98], "reward/correctness": [0, 0.01, 0, 0.05], "reward/length": None}
    rows = {"step": step, "group": 0, "prompt": MARKUP, "reference": None, "response": response, "tokens": 3}
    group = pd.DataFrame(rows | rewards | {"advantage": [-7.0, 7, 8, 9], "kept": True})
    folder.samples_file(step).parent.mkdir(exist_ok=True)
    pd.concat([group] * copies).to_parquet(folder.samples_file(step))


def invent_results(root, configs, **how):
    for config in configs:
        invent_folder(root, config, **how)
    return load_results(root)


def _applies(parts, problems, benchmark):
    """Return which parts apply to which problems: each part in turn, and up to two more, the first parts most often."""
    rng = np.random.default_rng(zlib.crc32(benchmark.encode()))
    chosen = [np.arange(problems) % parts, *(parts * rng.random((2, problems)) ** 2).astype(int)]
    applies = np.zeros((parts, problems), bool)
    applies[chosen, np.arange(problems)] = True
    return applies


def _curves_of_parts(config, curves, rng):
    """Return each part's curves, in which later keys rise less. A part is absent from about one step in five."""
    logged = {}
    for name, entry in config.task.objectives.items():
        for number, key in enumerate(entry.parts or ()):
            saturation = 0.1 + 0.8 * (1 - number / len(entry.parts)) * curves["step"] / config.train.steps
            is_scored = rng.random(len(curves)) > 0.2
            logged[f"reward/{name}/{key}"] = (saturation + 0.1 * rng.random(len(curves))).where(is_scored)
            logged[f"saturation/{name}/{key}"] = saturation
            logged[f"weight/{name}/{key}"] = ((1 - saturation) ** (config.gamma or 0)).where(is_scored)
    return pd.DataFrame(logged)


def _method_metrics(config, curves, rng):
    """Return constant weights for a method with fixed ones, and the metrics that only some methods log."""
    if not config.trains:
        return {}
    method, logged = config.method.chosen, {}
    for objective in config.objectives:
        if method.twin or (method.weigh is fixed_weights and not (method.guard or method.pcgrad)):
            logged[f"weight/{objective.name}"] = objective.weight * (0.5**config.gamma if method.twin else 1)
        kinds = ["floor", "boost"] * bool(method.guard) + ["low", "high"] * config.method.online_bounds
        kinds += ["margin", "cosine/other", "grad_norm"] * bool(config.log.gradients_every)
        logged |= {f"{kind}/{objective.name}": rng.random(len(curves)) for kind in kinds}
    if method.overlong:
        logged |= {"reward/overlong": -0.1, "saturation/overlong": 0.9, "weight/overlong": 1.0}
    return logged | ({"rounds": 2} if method.rounds > 1 else {})


def _task(config):
    """Return a task with names in place of data and rewards, so that neither has to be available."""
    rewards = [
        [Reward(name, print, entry.options, "invented") for name, entry in sorted(entries.items())]
        for entries in (config.task.objectives, config.task.metrics)
    ]
    train = Dataset("", (), config.data.train if config.trains else "")
    return Task(train, [Dataset(name, (), name) for name in config.data.eval], *rewards)
