"""`backend=verl`: vLLM samples and FSDP2 trains, taking turns on the same GPUs."""

import json
import logging
import math
import re
import shutil
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from importlib import util
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from verl.plugin.platform import get_platform
from verl.utils.device import get_device_name
from verl.utils.profiler import simple_timer
from verl.utils.tracking import Tracking

from samrpo.advantages.batch import GradientProducts
from samrpo.backends.base import SAMPLER_GAP, DivergedError, Engine, RunContext
from samrpo.backends.local.loss import logged_means
from samrpo.backends.local.policy import declare_end_of_turn
from samrpo.backends.sampler import Sampler
from samrpo.backends.sampling import Sampling
from samrpo.backends.stops import Stops
from samrpo.backends.verl.checks import NO_GRADIENTS, check_verl_installed, training_gpus
from samrpo.backends.verl.head import ray_head
from samrpo.backends.verl.loss import SUMS
from samrpo.backends.verl.sampler import VerlSampler
from samrpo.backends.verl.settings import dropout_rates, verl_settings
from samrpo.backends.verl.trainer import RolloutTrainer
from samrpo.backends.verl.workers import check_has_value_head
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.records import Rollout
from samrpo.runs.checkpoints import SHARDS
from samrpo.secrets import masked, redact
from samrpo.storage import write_text

log = logging.getLogger(__name__)

SETTINGS_FILE = "verl.yaml"
CRITIC_METRICS: tuple[str, ...] = ("critic/loss", "critic/grad_norm")
LOG_DELAY_SECONDS = 2
"""How long Ray may take to copy what a worker prints to the run's log."""
VLLM_ERROR = re.compile(r" ERROR [^\]\n]*\] ([\w.]*(?:Error|Exception): .*)")
"""Finds the exception in a line such as `(EngineCore) ERROR 01-02 03:04:05 [core.py:99] ValueError: No memory.`"""


@contextmanager
def open_verl(run: RunContext) -> Iterator[Engine]:
    """Start Ray and verl for the run, yield their engine, and stop them on exit."""
    check_verl_installed()
    _check_gpus(run.config)
    if run.trains and run.checkpoint and (run.checkpoint / SHARDS).exists():
        _check_same_ranks(run.config, run.checkpoint / SHARDS)

    # In training, verl builds the starting model, which is the KL term's reference, and then loads the checkpoint.
    model = run.model if run.trains else run.policy
    settings = verl_settings(run.config, model.as_folder(), run.longest_prompt, run.chat.context, run.step)
    if settings.critic.enable:
        check_has_value_head(run.model.load_architecture())
    write_text(run.folder.path / SETTINGS_FILE, redact(OmegaConf.to_yaml(settings)))

    log.info("starting Ray and verl")
    with ray_head(run, settings):
        with _explain_vllm_failure(run):
            engine = VerlEngine(run, settings)
        try:
            yield engine
        finally:
            engine.tracking.finish()


@contextmanager
def _explain_vllm_failure(run: RunContext) -> Iterator[None]:
    """If vLLM fails to start, raise its real error. vLLM only prints that, and Ray copies it to the run's log."""
    log_file = run.folder.log_file
    earlier_bytes = log_file.stat().st_size if log_file.exists() else 0
    try:
        yield
    except RuntimeError as error:
        if "Engine core initialization failed" not in str(error):
            raise
        time.sleep(LOG_DELAY_SECONDS)
        printed = log_file.read_bytes()[earlier_bytes:].decode(errors="replace") if log_file.exists() else ""
        found = VLLM_ERROR.search(printed)
        cause = found[1].rstrip(".") if found else "see log.txt"
        raise UserError(
            f"vLLM failed to start: {cause}. Its share of each GPU is "
            f"backend.rollout_memory={run.config.backend.rollout_memory}. Raise that if its cache has too little "
            "room, and lower it, or set backend.offload=true, if the GPU has too little free."
        ) from error


class VerlEngine:
    """The `Engine` over verl. vLLM is woken to sample, and put to sleep before anything else uses the GPUs."""

    is_float32 = False

    def __init__(self, run: RunContext, settings: DictConfig) -> None:
        self.trainer = RolloutTrainer(settings, run.step, run.checkpoint if run.trains else None)
        self.trainer.init()
        optim = run.config.optim
        steps = run.config.train.steps
        if optim.schedule != "constant" or optim.warmup(steps):
            self.trainer.actor_rollout_wg.use_lr_schedule(lambda done: optim.lr_factor(done, steps), run.step)

        self._source = run.model
        self._chat = run.chat
        self._dropout_rates = dropout_rates(Path(settings.actor_rollout_ref.model.path))

        self._vllm_awake = True
        self._rollout_settings = settings.actor_rollout_ref.rollout
        self.tracking = Tracking(
            settings.trainer.project_name,
            settings.trainer.experiment_name,
            settings.trainer.logger,
            masked(OmegaConf.to_container(settings)),
        )

    def sampler(self, sampling: Sampling) -> AbstractAsyncContextManager[Sampler]:
        timings = self.trainer.timing_raw if sampling.trains else {}  # An evaluation is no part of a step's time.
        if not self._vllm_awake:
            with simple_timer("sample", timings):
                self.trainer.on_step_end()  # Wakes vLLM, with the newest weights. It must be outside an event loop.
            self._vllm_awake = True
        return self._timed_sampler(sampling, timings)

    def logprobs(self, rollouts: Sequence[Rollout], temperature: float) -> list[float]:
        self._sleep_vllm()
        return self.trainer.logprobs(rollouts, temperature)

    def update(self, rollouts: Sequence[Rollout], advantages: Sequence[float]) -> dict[str, float]:
        lr = self.trainer.actor_rollout_wg.current_lr()[0]
        metrics = self.trainer.train_on(rollouts, advantages)
        self._vllm_awake = False
        sums = _pop_sums(metrics)
        self.tracking.log(data=metrics, step=self.trainer.global_steps)

        # The critic is checked first, as its non-finite values would make the actor diverge too.
        logged = {name: metrics[name] for name in CRITIC_METRICS if name in metrics}
        _check_finite(logged, "loss or gradient of the critic", "verl.critic.optim.lr")
        if sums:  # There are none under `trainer.critic_warmup`.
            actor = {"loss": metrics["actor/loss"], "grad_norm": metrics["actor/grad_norm"]}
            _check_finite(actor, "loss or gradient", "optim.lr")
            logged |= actor | logged_means(sums)
        logged[SAMPLER_GAP] = metrics.get("training/rollout_probs_diff_mean", math.nan)
        logged["lr"] = lr
        return logged | {f"verl/{name}": value for name, value in metrics.items()}

    def gradient_products(self, rollouts: Sequence[Rollout]) -> GradientProducts:
        raise UserError(f"This run {NO_GRADIENTS}")

    def load_weights(self, checkpoint: Path | None) -> None:
        self._sleep_vllm()
        self.trainer.actor_rollout_wg.load_weights(str(checkpoint or self._source.as_folder()))

    def save(self, folder: Path, model_only: bool) -> None:
        """Write a Hugging Face model to the folder, and unless `model_only`, verl's shards below it."""
        self._sleep_vllm()
        shards = folder / SHARDS
        self.trainer.save_shards(shards, model_only)

        exported = shards / "huggingface"
        for file in list(exported.iterdir()):
            file.rename(folder / file.name)
        shutil.rmtree(shards if model_only else exported)

        self._correct_architecture(folder / "config.json")
        self._source.copy_processor(folder)
        declare_end_of_turn(folder, self._chat)

    @asynccontextmanager
    async def _timed_sampler(self, sampling: Sampling, timings: dict[str, float]) -> AsyncIterator[Sampler]:
        replicas = len(self.trainer.llm_server_manager.get_replicas())
        stops = Stops(self._chat.tokenizer, self._chat.end_ids, sampling)
        with simple_timer("sample", timings):
            async with VerlSampler(self.trainer.get_llm_client(), replicas, self._rollout_settings, stops) as sampler:
                yield sampler

    def _correct_architecture(self, file: Path) -> None:
        """Undo what verl and our settings changed in an exported model's config."""
        architecture = json.loads(file.read_text())
        # verl declares bfloat16 over its float32 weights, so transformers would round them as it loads.
        architecture["dtype"] = "float32"
        architecture.pop("attn_implementation", None)  # The program that loads the model may not have verl's.
        architecture |= self._dropout_rates  # They were 0 only for training.
        file.write_text(json.dumps(architecture, indent=2))

    def _sleep_vllm(self) -> None:
        if self._vllm_awake:
            self.trainer.checkpoint_manager.sleep_replicas()
            self._vllm_awake = False


def _pop_sums(metrics: dict[str, float]) -> dict[str, float]:
    """Take the sums that `actor_loss` added out of verl's metrics, and return them."""
    prefix = f"actor/{SUMS}"
    sums = {}
    for name in list(metrics):
        if name.startswith(prefix):
            sums[name.removeprefix(prefix)] = metrics.pop(name)
    return sums


def _check_finite(metrics: Mapping[str, float], what: str, lr_key: str) -> None:
    """Raise if a value is infinite or NaN. verl would skip the update and carry on."""
    if not all(math.isfinite(value) for value in metrics.values()):
        raise DivergedError(what, lr_key)


def _check_gpus(config: Config) -> None:
    """Raise if this node has too few GPUs, for which Ray would wait for ever, or if vLLM is missing."""
    platform = get_platform()
    found = platform.device_count() if platform.is_available() else 0
    if found < config.resources.gpus:
        raise UserError(
            f"This run needs resources.gpus={config.resources.gpus} on each node, and sees {found}. "
            "Lower that, add cluster=slurm, or add scale=smoke for a small run without verl."
        )
    if get_device_name() == "cuda" and not util.find_spec("vllm"):
        raise UserError("backend=verl samples with vLLM, which is not installed. Build environment.yml.")


def _check_same_ranks(config: Config, shards: Path) -> None:
    saved = json.loads((shards / "fsdp_config.json").read_text())["world_size"]
    ranks = training_gpus(config) * config.resources.nodes
    if saved != ranks:
        raise UserError(
            f"This run's checkpoint is sharded over {saved} GPUs, and verl cannot resume it on {ranks}. "
            "Set resources.gpus and resources.nodes as they were."
        )
