"""Evaluate stored models and blends of them, all with one run's settings.

Each evaluation is a run of no steps under `.picks/`, so it goes through Slurm and is found again as any run is.
A blend's weights are on disk only until it has been evaluated.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from samrpo.analysis.blends import Blend
from samrpo.analysis.halves import Evaluation, Half, split
from samrpo.backends.model_files import write_blend
from samrpo.backends.sampling import Sampling
from samrpo.config import Config
from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.experiments.launch.aside import finish, moved_aside
from samrpo.experiments.launch.pinning import known_commits
from samrpo.experiments.launch.plan import Plan, check_packages, plan_run
from samrpo.experiments.launch.stored import stored_settings
from samrpo.experiments.pick.stored_models import StoredModel
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.settings.overrides import is_given, quoted, values_set_by
from samrpo.runs.checkpoints import is_intact, link_checkpoint
from samrpo.runs.folder import RunFolder, readable_runs
from samrpo.runs.labels import flatten
from samrpo.runs.scores import problem_scores
from samrpo.runs.tables import stored_prompt
from samrpo.seeds import derive
from samrpo.storage import atomic, discard, discard_drafts, locked
from samrpo.tasks.datasets import Dataset
from samrpo.versions import Record, scoring_versions

PICKS = ".picks"
"""Under results_dir."""
IN_EVALUATION = ("task.", "toolkit.", "objectives.", "metrics.", "content.eval", "chat_template", "train.include_stop")
"""The starts of the keys of an identity that decide what is asked of a model, and how its answers are scored."""
IN_TRAINING = (".weight", ".schedule")
"""The ends of those among them that only training reads."""


class Evaluator:
    def __init__(self, models: Sequence[StoredModel], reference: StoredModel, overrides: Sequence[str]) -> None:
        """Evaluate with the settings of `reference`'s run, under the overrides."""
        self.models = models
        self.evaluations: dict[Blend, Evaluation] = {}
        self.made = 0
        """How many of them this process had to make."""

        untrained = ["train.steps=0", f"model.path={quoted(str(reference.folder))}", "init_from=null", "~goal"]
        stored = stored_settings(reference.run)
        if not stored["data"]["eval"] and not is_given("data.eval", values_set_by(overrides)):
            raise UserError(f"{reference.run.path.name} has no held-out problems to choose by. Give data.eval.")
        (config,) = compose_sweep([*overrides, *untrained], base=stored)
        check_packages([config])
        self._folder = Path(config.results_dir, PICKS)
        self._plan = replace(plan_run(moved_aside(config, self._folder)), commits=known_commits(reference.run))
        self._method = _how_evaluated(self._plan.record() | {"versions": self._plan.versions})

    def evaluate_stored_models(self) -> None:
        """Evaluate each model alone, unless its run has done so in the same way."""
        blends = [tuple(float(other is model) for other in self.models) for model in self.models]
        own = {}
        for model, blend in zip(self.models, blends, strict=True):
            files = self._files(model.run, model.step)
            if _how_evaluated(model.run.record()) == self._method and all(map(is_intact, files)):
                own[blend] = files
        self.evaluate([blend for blend in blends if blend not in own])
        found = own | self.evaluations
        self.evaluations = {blend: found[blend] for blend in blends}

    def evaluate(self, blends: Sequence[Blend]) -> None:
        """Add these blends' evaluations to `evaluations`, and make those that no earlier pick has."""
        with locked(self._folder / "lock"):  # Another pick may want the same blend, and delete its weights.
            discard_drafts(self._folder / "models")
            finished = self._finished()
            plans = {blend: self._plan_of(blend) for blend in blends if self._name(blend) not in finished}
            finish({plan: self.describe(blend) for blend, plan in plans.items()})
            self.made += len(plans)
            for blend in blends:
                run = plans[blend].folder if blend in plans else finished[self._name(blend)]
                self.evaluations[blend] = self._files(run, step=0)
                if self._weights_of(blend).exists():
                    discard(self._weights_of(blend))

    def halves(self) -> tuple[Half, Half]:
        """Split the problems that every model has answered, less any that a run found in its training data."""
        prompts = {}
        for number, benchmark in enumerate(self._plan.task.benchmarks):
            problems = set.intersection(*(_problems_in(files[number]) for files in self.evaluations.values()))
            for run in {model.run for model in self.models}:
                problems -= _left_out_by(run, benchmark)
            prompts[benchmark.name] = {row: stored_prompt(benchmark.preview[row]) for row in sorted(problems)}
        return split(self._plan.record(), prompts)

    def shares_of(self, blend: Blend) -> dict[StoredModel, float]:
        return {model: share for model, share in zip(self.models, blend, strict=True) if share}

    def describe(self, blend: Blend) -> str:
        """Return a name such as "A" or "0.65 A + 0.35 B"."""
        shares = self.shares_of(blend)
        if len(shares) == 1:
            return next(iter(shares)).letter
        return " + ".join(f"{share:g} {model.letter}" for model, share in shares.items())

    def write(self, blend: Blend, target: Path) -> None:
        """Write a blend's model into a folder. The order in which the runs were named cannot change its rounding."""
        ordered = sorted(self.shares_of(blend).items(), key=lambda pair: pair[0].key)
        write_blend({model.folder: share for model, share in ordered}, target)

    def _name(self, blend: Blend) -> str:
        shares = {model.key: share for model, share in self.shares_of(blend).items()}
        return digest([sorted(shares.items()), self._method])

    def _weights_of(self, blend: Blend) -> Path:
        return self._folder / "models" / self._name(blend)

    def _plan_of(self, blend: Blend) -> Plan:
        weights = self._weights_of(blend)
        if not weights.exists():
            self._put_weights(blend, weights)

        config = self._plan.config
        own = {"model": config.model.model_copy(update={"path": str(weights)}), "seed": self._seed(blend)}
        plan = plan_run(config.model_copy(update=own))
        return replace(plan, commits=self._plan.commits, retrain=True)  # No evaluation from before a correction counts.

    def _seed(self, blend: Blend) -> int:
        """Return a seed of the blend's own, so that its neighbours' noise averages out. It is short, for run names."""
        parts = [f"{share:g} {model.seed} {model.step}" for model, share in self.shares_of(blend).items()]
        return derive(0, *sorted(parts)) % 10**6

    def _put_weights(self, blend: Blend, target: Path) -> None:
        model, *others = self.shares_of(blend)
        if not others:  # Many may wait for their evaluations at once, and links take no space.
            link_checkpoint(model.folder, target, model_only=True)
            return
        with atomic(target) as draft:
            draft.mkdir()
            self.write(blend, draft)

    def _finished(self) -> dict[str, RunFolder]:
        """Return the finished evaluations, by their blends' names. Delete any that is damaged, to make it again."""
        finished = {}
        for run, record in readable_runs(self._folder / "runs"):
            if record["status"] != "complete":
                continue
            files = [run.eval_file(0, number) for number in range(len(record["config"]["data"]["eval"]))]
            if all(map(is_intact, files)):
                finished[Path(record["config"]["model"]["path"]).name] = run
            else:
                discard(run.path)
        return finished

    def _files(self, run: RunFolder, step: int) -> list[Path]:
        return [run.eval_file(step, number) for number in range(len(self._plan.task.benchmarks))]


def _left_out_by(run: RunFolder, benchmark: Dataset) -> set[int]:
    """Return the problems of a benchmark that a run was given, and did not evaluate."""
    record = run.record()
    hashes = record["identity"]["content"]["eval"]
    if benchmark.sha256 not in hashes:
        return set()
    given = range(len(benchmark.preview))[: record["config"]["eval"]["limit"]]
    return set(given) - _problems_in(run.eval_file(0, hashes.index(benchmark.sha256)))


def _problems_in(file: Path) -> set[int]:
    return set(problem_scores(file)["problem"].tolist())


def _how_evaluated(record: Record) -> dict[str, Any]:
    """Return all that decides a model's held-out scores in a run, other than its weights and the seed."""
    config = Config.model_validate(record["config"])
    identity = flatten(record["identity"])
    chosen = {key: value for key, value in identity if key.startswith(IN_EVALUATION) and not key.endswith(IN_TRAINING)}
    sampling = repr(Sampling.for_evaluation(config))
    return chosen | {"sampling": sampling, "limit": config.eval.limit, "versions": scoring_versions(record)}
