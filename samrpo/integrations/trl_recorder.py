"""Follow TRL's training, and write it to a run folder. Every process follows it, and the main one writes."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from transformers import TrainerCallback

from samrpo.config.training import LogConfig
from samrpo.integrations.fingerprints import code_digest, keeping_digests, weights_digest
from samrpo.integrations.trl_batch import ScoredBatch
from samrpo.integrations.trl_evaluation import HeldOut, random_state_kept
from samrpo.integrations.trl_folder import open_new, open_resumed, point_to
from samrpo.integrations.trl_record import model_provenance, record_of, toolkit_of
from samrpo.runs.folder import RunFolder, now
from samrpo.runs.provenance import training_environment
from samrpo.runs.source import copy_source
from samrpo.runs.tables import write_table
from samrpo.user_code import forget_edited_sources, is_library, source_files

LOG = LogConfig()
FROM_TRL = ("entropy", "kl")
"""TRL's metrics of each micro-batch that have the same names in a run."""
SAVING_ON_SIGTERM = "checkpoint-is-incomplete.txt"
"""transformers puts this file in a checkpoint only under `enable_jit_checkpoint`. It then ends training as if done."""


class Recorder(TrainerCallback):
    def __init__(self, trainer: Any, results: Path) -> None:
        self._trainer = trainer
        self._results = results
        self._rewards = list(trainer.reward_funcs)
        self._start: dict[str, Any] = {}
        """What the trainer had before its first step, as part of an identity."""
        self._given_optimizer = _optimizer_identity(trainer)
        self._reset()

    def _reset(self) -> None:
        """Forget what belongs to one call of `train`."""
        self.resumed_from: Path | None = None
        self._folder: RunFolder | None = None
        self._held = ExitStack()
        self._is_recording = False
        self._is_evaluating = False
        self._is_interrupted = False
        self._evaluated_step: int | None = None

    @contextmanager
    def recording(self, resumes: bool) -> Iterator[None]:
        """Record the training within, and how it ends."""
        trainer = self._trainer
        with random_state_kept(trainer.accelerator.device):  # Reading a stream of data may draw from it.
            self._held_out = HeldOut(trainer)
            if trainer.is_world_process_zero():
                self._describe(resumes)

        trainer.callback_handler.callbacks.insert(0, self)  # First, so that a step is written before another saves it.
        self._is_recording = True
        try:
            yield
            self._record_end()
        except Exception as error:
            if self._folder:
                self._folder.record_failure(error)
            raise
        except BaseException:  # Ctrl-C, or a signal's handler that exits.
            if self._folder:
                self._folder.update(status="interrupted")
            raise
        finally:
            trainer.remove_callback(self)
            self._held.close()
            self._reset()

    @property
    def wants_batch(self) -> bool:
        """Whether the batch that was just sampled belongs to the run. One from the user's own `evaluate` does not."""
        return self._is_evaluating or (self._is_recording and self._trainer.model.training)

    def add(self, batch: ScoredBatch) -> None:
        if self._is_evaluating:
            self._held_out.add(batch.rows)
        else:
            self._batch = batch

    @contextmanager
    def following_evaluation(self) -> Iterator[None]:
        """Store the evaluation that TRL makes within, and complete it."""
        self._is_evaluating = True
        try:
            yield
            self._store_evaluation()
        finally:
            self._is_evaluating = False
            self._held_out.clear()

    def evaluate(self) -> None:
        """Store an evaluation of the present step, unless there is one."""
        if self._is_recording and not self._is_interrupted:
            with self.following_evaluation():
                pass

    def note_saving(self, checkpoint: Path) -> None:
        if (checkpoint / SAVING_ON_SIGTERM).exists():
            self._is_interrupted = True
        if self._folder:
            point_to(self._folder, checkpoint)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._trainer.is_world_process_zero():
            self._open(state.global_step, state.max_steps)
        if state.global_step == 0 and not args.eval_on_start:
            self.evaluate()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._began = time.perf_counter()
        self._values: dict[str, list[float]] = defaultdict(list)
        self._values["lr"].append(self._trainer.optimizer.param_groups[0]["lr"])

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._note_micro_batch()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._note_micro_batch()
        if not self._folder:
            return
        step = state.global_step
        means = {name: _mean(values) for name, values in self._values.items()}
        self._folder.metrics.append({"step": step, **means, "time/step": time.perf_counter() - self._began})
        if LOG.wants_samples(step):
            rows = self._batch.first_groups(step, LOG.sample_groups, self._trainer.num_generations)
            write_table(self._folder.samples_file(step), rows)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.evaluate()

    def _describe(self, resumes: bool) -> None:
        if not (resumes and self._start):  # A trainer that resumes its own run no longer has its first weights.
            self._start = {"weights": weights_digest(self._trainer.model), **self._given_optimizer}
        forget_edited_sources()
        self._record = record_of(self._trainer, self._rewards, self._start)
        self._held.enter_context(keeping_digests([*self._rewards, toolkit_of(self._trainer)]))

    def _note_micro_batch(self) -> None:
        """Count the generation batch that it was cut from. A step may train on several of those, or on part of one."""
        logged = self._trainer._metrics["train"]
        from_trl = {name: logged[name][-1] for name in FROM_TRL if logged.get(name)}
        for name, value in (self._batch.metrics | from_trl).items():
            self._values[name].append(value)

    def _open(self, step: int, steps: int) -> None:
        record = self._record
        record["config"]["train"]["steps"] = steps
        if self.resumed_from:
            self._folder = open_resumed(self._results, record, self.resumed_from, step, self._held)
        else:
            self._folder = open_new(self._results, record, self._held)
        if not self._folder:
            print("samrpo: this run is complete, so its folder stays as it is.", file=sys.stderr)
            return
        print(f"samrpo: writing {self._folder.path}", file=sys.stderr)

        script = _script()
        sources = record["config"]["data"]
        hashes = record["identity"]["content"]
        self._folder.record_start(
            {
                "started": now(),
                **training_environment(str(script.parent) if script else None),
                "script": str(script) if script else None,
                "model": model_provenance(self._trainer, record),
                "data": {
                    "train": {sources["train"]: hashes["train"]},
                    "eval": dict(zip(sources["eval"], hashes["eval"], strict=True)),
                },
            }
        )
        if script:
            copy_source(source_files(sys.modules["__main__"]), self._folder.source)

    def _store_evaluation(self) -> None:
        step = self._trainer.state.global_step
        if step == self._evaluated_step:
            return
        tables = self._held_out.tables(step)
        self._evaluated_step = step
        if not self._folder:
            return
        for number, rows in enumerate(tables):
            file = self._folder.eval_file(step, number)
            if not file.exists():  # A resumed run keeps what it has.
                write_table(file, rows)

    def _record_end(self) -> None:
        if not self._folder:
            return
        if self._is_interrupted:
            self._folder.update(status="interrupted")
            return
        config = self._folder.record()["config"]
        planned = config["train"]["steps"]
        steps = self._trainer.state.global_step
        config["train"]["steps"] = steps
        warnings = [f"Training stopped early, after {steps} of {planned} steps."] if steps < planned else []
        self._folder.update(status="complete", config=config, warnings=warnings)


def _optimizer_identity(trainer: Any) -> dict[str, str]:
    """Return a hash of the optimiser and the schedule, if the script made its own. TRL makes its own later."""
    if trainer.optimizer is None:
        return {}
    groups = [
        {key: value for key, value in group.items() if key != "params"} for group in trainer.optimizer.param_groups
    ]
    schedule = vars(trainer.lr_scheduler) | {"optimizer": None} if trainer.lr_scheduler else None
    return {"optimizer": code_digest([type(trainer.optimizer), groups, schedule], "the optimiser")}


def _script() -> Path | None:
    """Return the user's script. None in a notebook, and under a library's own program."""
    file = getattr(sys.modules["__main__"], "__file__", None)
    if not file or is_library(file) or not Path(file).is_file():
        return None
    return Path(file).absolute()


def _mean(values: list[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return fmean(known) if known else math.nan
