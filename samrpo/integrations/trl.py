"""TRL's GRPOTrainer, with samrpo's advantages in place of its own. It can also write a run folder."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from samrpo.advantages import Method, Objective
from samrpo.advantages.arrays import Floats
from samrpo.advantages.batch import Batch
from samrpo.advantages.methods import find_method, keywords_for
from samrpo.advantages.normalise import each_objective
from samrpo.advantages.running import RunningEstimator
from samrpo.errors import UserError, suggest
from samrpo.integrations.parts import PartsReader, checked_parts
from samrpo.integrations.trl_batch import Estimate, Sampled, gather_batch
from samrpo.integrations.trl_folder import checked_results_dir
from samrpo.integrations.trl_recorder import Recorder

try:
    import trl
    from trl.trainer.utils import is_async_callable
except ModuleNotFoundError as error:
    if error.name != "trl":
        raise
    raise ModuleNotFoundError(
        "samrpo.integrations.trl needs TRL. Install the extra `trl`: in a clone, pip install '.[trl]'", name="trl"
    ) from None

Bounds = Mapping[str, tuple[float | None, float | None]]


class GRPOTrainer(trl.GRPOTrainer):
    """Takes all of TRL's arguments, and these.

    Args:
        method: A key of `METHODS`, or a `Method` of your own.
        bounds: `(low, high)` by the name that TRL logs for each reward function. One left out is unbounded.
        parts: The keys of each reward function that returns a mapping for each completion, by the same name.
            TRL's own logs show a completion's mean over its parts.
        convention: `trl`, `paper` or `verl`: whose divisors to use.
        results_dir: If given, `train` writes a run folder there, for `samrpo report` and the other readers of runs.
        **keywords: The method's options, such as `gamma` or `tau`. The rest go to TRL.
    """

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        args: trl.GRPOConfig | None = None,
        *positional: Any,
        method: str | Method = "sa_mrpo",
        bounds: Bounds | None = None,
        parts: Mapping[str, Collection[str]] | None = None,
        convention: str = "trl",
        results_dir: str | os.PathLike[str] | None = None,
        **keywords: Any,
    ) -> None:
        self.method = method
        self.convention = convention
        self.bounds = _checked_bounds(bounds)
        self.parts = checked_parts(parts)
        results = checked_results_dir(results_dir)
        option_names = keywords_for(find_method(method))
        self.method_options = {name: value for name, value in keywords.items() if name in option_names}
        trl_keywords = {name: value for name, value in keywords.items() if name not in option_names}
        self.estimator = RunningEstimator.for_other_trainer(method, self.method_options)

        # Check before the model loads. Options that name rewards have to wait, as TRL assigns the names.
        checkable = {name: value for name, value in self.method_options.items() if not isinstance(value, Mapping)}
        self.estimator.validate([Objective("reward")], convention, checkable)
        if args is not None:
            _check_nothing_ignored(args, self.estimator.method, method if isinstance(method, str) else "the method")

        super().__init__(model, reward_funcs, args, *positional, **trl_keywords)
        _check_names(self.reward_func_names, bounds=self.bounds, parts=self.parts)
        self.estimator.validate(self.objectives, convention, self.method_options)

        self._recorder = Recorder(self, results) if results else None  # First, as it keeps the user's own rewards.
        self._readers = {name: PartsReader(name, self.parts.get(name, ())) for name in self.reward_func_names}
        self.reward_funcs: list[Any] = list(map(_read_by, self._readers.values(), self.reward_funcs))

    @property
    def objectives(self) -> list[Objective]:
        """The objectives, with TRL's current `reward_weights`, which a callback may change between batches."""
        objectives = []
        for name, weight in zip(self.reward_func_names, self.reward_weights.tolist(), strict=True):
            low, high = self.bounds.get(name, (None, None))
            objectives.append(Objective(name, weight, low, high, parts=self.parts.get(name, ())))
        return objectives

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        """Train as TRL does and, given `results_dir`, record the run."""
        if not self._recorder:
            return super().train(resume_from_checkpoint, *arguments, **keywords)
        with self._recorder.recording(resumes=bool(resume_from_checkpoint)):
            return super().train(resume_from_checkpoint, *arguments, **keywords)

    def _generate(self, prompts: list[Any]) -> Any:
        """Keep what this process sampled. Later, TRL pads it, and may mask whole completions."""
        generated = super()._generate(prompts)
        _, completion_ids, tool_masks, completions, *_ = generated
        self._sampled = Sampled(prompts, completions, completion_ids, tool_masks)
        return generated

    def _calculate_rewards(self, *arguments: Any, **keywords: Any) -> Tensor:
        """Keep the rewards of all processes, which TRL does not store. Its J columns hold only the means of parts."""
        rewards_NJ: Tensor = super()._calculate_rewards(*arguments, **keywords)
        columns = []
        for reader, column_N in zip(self._readers.values(), rewards_NJ.T, strict=True):
            own = self.accelerator.gather(column_N.new_tensor(reader.latest)) if reader.parts else column_N
            columns.append(own.cpu().double().numpy())
        self._rewards_NJ = rewards_NJ.cpu().double().numpy()
        self._rewards_NK = np.column_stack(columns)
        return rewards_NJ

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        """Let TRL sample and score a batch, and then replace its advantages with ours."""
        rows = [dict(row) for row in inputs]  # TRL adds to them what a rollout function returns.
        output: dict[str, Any] = super()._generate_and_score_completions(inputs)
        tokens = (output["completion_mask"] * output.get("tool_mask", 1)).sum(dim=1)
        lengths_N = self.accelerator.gather(tokens).cpu().numpy()
        estimate = self._estimate(self._rewards_NK, lengths_N)
        advantages_N = estimate.advantages_N
        if self._recorder and self._recorder.wants_batch:
            self._recorder.add(gather_batch(self, rows, self._sampled, self._scores(), estimate))

        by_process = advantages_N.reshape(self.accelerator.num_processes, -1)
        output["advantages"] = output["advantages"].new_tensor(by_process[self.accelerator.process_index])

        # The completions table already ends with TRL's advantages for this batch, or as many of them as it holds.
        table = self._logs["advantages"]
        for _ in range(min(len(table), len(advantages_N))):
            table.pop()
        table.extend(advantages_N.tolist())
        return output

    def _scores(self) -> dict[str, Floats]:
        """Return the last batch's scores, by the name of each reward and of each part."""
        columns = [column for objective in self.objectives for column in objective.columns]
        means = dict(zip(self.reward_func_names, self._rewards_NJ.T, strict=True))
        return means | dict(zip(columns, self._rewards_NK.T, strict=True))

    def _estimate(self, rewards_NK: Floats, lengths_N: Floats) -> Estimate:
        """Return the whole batch's advantages. As in TRL, a row with no reward gets 0, and is in no statistic."""
        training = self.model.training
        group_size = self.num_generations if training else self.num_generations_eval
        groups_N = np.arange(len(rewards_NK)) // group_size
        scored_N = ~np.isnan(rewards_NK).all(axis=1)
        objectives = self.objectives

        advantages_N = np.zeros(len(rewards_NK))
        kept_N = np.ones(len(rewards_NK), dtype=bool)
        metrics = {"share/unscored": float(np.mean(~scored_N))}
        if scored_N.any():
            batch = Batch.checked(
                rewards_NK[scored_N], groups_N[scored_N], objectives, self.convention, lengths_N[scored_N]
            )
            estimate = self.estimator.step if training else self.estimator.preview  # A preview changes no state.
            result, diagnostics = estimate(batch, self.method_options)
            advantages_N[scored_N] = result.advantages
            kept_N[scored_N] = result.keep
            metrics |= diagnostics

        logged = self._metrics["train" if training else "eval"]
        for name, value in metrics.items():
            if not math.isnan(value):
                logged[f"samrpo/{name}"].append(value)
        return Estimate(advantages_N, kept_N, metrics)

    def _evaluate(self, *arguments: Any, **keywords: Any) -> Any:
        if not self._recorder:
            return super()._evaluate(*arguments, **keywords)
        with self._recorder.following_evaluation():
            return super()._evaluate(*arguments, **keywords)

    def _load_best_model(self) -> None:
        if self._recorder:  # A run's last scores are those of its last step.
            self._recorder.evaluate()
        super()._load_best_model()

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # The estimator is saved first, as the base class ends by uploading the folder and deleting older ones.
        folder = Path(self._get_output_dir(trial=trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
        if self.args.should_save:
            self.estimator.save(folder)
        if self._recorder:
            self._recorder.note_saving(folder)
        super()._save_checkpoint(model, trial)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint:
            self.estimator.load(Path(checkpoint), required=False)
        if checkpoint and self._recorder:
            self._recorder.resumed_from = Path(checkpoint)


def _checked_bounds(bounds: Bounds | None) -> Bounds:
    if bounds is None:
        return {}
    if not isinstance(bounds, Mapping):
        raise UserError(f"bounds must map each reward function's name to (low, high), not be {bounds!r}.")
    for name, pair in bounds.items():
        try:
            low, high = pair
            Objective(name, low=low, high=high)  # It checks them.
        except UserError:  # It is a ValueError too, and has a better message.
            raise
        except (TypeError, ValueError):
            raise UserError(f"bounds[{name!r}] must be (low, high), each a number or None, not {pair!r}.") from None
    return dict(bounds)


def _read_by(reader: PartsReader, function: Any) -> Any:
    """Return a reward function whose scores pass through the reader. A reward model is left as it is."""
    if isinstance(function, nn.Module):
        if reader.parts:
            raise UserError(f"parts has {reader.name!r}, but a reward model gives a single score.")
        return function

    def plain(**arguments: Any) -> list[Any]:
        return reader.numbers(function(**arguments))

    async def awaited(**arguments: Any) -> list[Any]:
        return reader.numbers(await function(**arguments))

    return awaited if is_async_callable(function) else plain


def _check_names(names: Sequence[str], **arguments: Collection[str]) -> None:
    """Raise unless the rewards' names differ, and these arguments use no others."""
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"Several reward functions are named {name}. Give each a __name__ of its own.")
    for argument, used in arguments.items():
        for name in used:
            if name not in names:
                raise UserError(f"{argument} has {name!r}, which names no reward function. {suggest(name, names)}")


def _check_nothing_ignored(args: trl.GRPOConfig, method: Method, name: str) -> None:
    """Raise for a TRL setting that the method would ignore. Defaults pass, as they may not have been chosen."""
    if args.scale_rewards != "group":
        raise UserError(f"scale_rewards={args.scale_rewards!r} would be ignored: {name} does the scaling. Remove it.")
    if args.multi_objective_aggregation == "normalize_then_sum" and method.normalise is not each_objective:
        raise UserError(
            f"multi_objective_aggregation='normalize_then_sum' would be ignored, as {name} sums first. "
            "Remove it, or choose method='gdpo'."
        )
