"""What verl is told, and what is refused before a run queues. Nothing here starts Ray."""

import asyncio
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from omegaconf import OmegaConf
from support import ROOT, configure, save_small_model
from transformers import AutoConfig, AutoModelForCausalLM
from verl_support import require_verl

from samrpo.backends.sampler import Request, sample_groups
from samrpo.backends.sampling import Sampling
from samrpo.backends.stops import Stops
from samrpo.backends.verl import node
from samrpo.backends.verl.checks import check_verl_installed, check_verl_run
from samrpo.backends.verl.overrides import NEED_CRITIC, SET_ELSEWHERE, UNSUPPORTED, verl_defaults
from samrpo.backends.verl.sampler import VerlSampler
from samrpo.errors import UserError
from samrpo.experiments.launch.plan import plan_sweep
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.runs.folder import RunFolder
from samrpo.runs.labels import flatten

pytestmark = pytest.mark.slow

EXPERIMENTS = sorted(path.stem for path in ROOT.glob("conf/experiment/*.yaml"))


@pytest.fixture(autouse=True)
def verl():
    require_verl()


def settings_for(config, step=0, model="model"):
    from samrpo.backends.verl.settings import verl_settings

    return verl_settings(config, Path(model), longest_prompt=500, context=32768, step=step)


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_every_experiment_passes_verls_validation_and_ours(experiment):
    from verl.utils.config import omega_conf_to_dataclass

    configs = compose_sweep([f"experiment={experiment}", "backend=verl", "cluster=slurm", "seed=0"], multirun=True)
    # These methods differ in nothing that verl is told but `loss`.
    for config in {(c.train, c.loss, c.backend, c.resources, c.model): c for c in configs}.values():
        check_verl_run(config)
        rollout = omega_conf_to_dataclass(settings_for(config).actor_rollout_ref.rollout)
        assert (rollout.name, rollout.n) == ("vllm", config.train.group_size)
        assert rollout.max_model_len >= 500 + Sampling.for_evaluation(config).max_tokens


def test_every_key_that_we_set_or_refuse_is_one_of_verls():
    known = dict(flatten(OmegaConf.to_container(verl_defaults())))
    ours = dict(flatten(OmegaConf.to_container(settings_for(configure("backend=verl")))))
    added = {key for key in ours.keys() - known.keys() if not any(key.startswith(f"{k}.") for k in known)}
    assert added == {
        "actor_rollout_ref.model.override_config.attn_implementation",
        "actor_rollout_ref.rollout.engine_kwargs.vllm.distributed_executor_backend",
    }
    refused = *SET_ELSEWHERE, *UNSUPPORTED, *NEED_CRITIC
    assert [k for k in refused if not any(f"{n}.".startswith(f"{k}.") for n in known)] == []


def test_one_seed_sets_all_of_verls():
    def seeds(seed, step=0):
        flat = flatten(OmegaConf.to_container(settings_for(configure("backend=verl", f"seed={seed}"), step)))
        return {key: value for key, value in flat if key.endswith("seed") and key.startswith(("actor_", "data."))}

    first, second = seeds(1), seeds(2)
    assert len(first) == 5
    assert first == seeds(1) != seeds(1, step=10)
    # vLLM's replicas add their rank, so neighbouring seeds would share streams.
    assert all(abs(first[key] - second[key]) > 1000 for key in first)


def test_the_papers_loss_replaces_verls_defaults():
    actor = settings_for(configure("backend=verl")).actor_rollout_ref.actor
    assert (actor.loss_agg_mode, actor.optim.weight_decay, actor.use_kl_loss) == ("seq-mean-token-mean", 0, False)
    assert actor.clip_ratio_c > 2.72**20
    overrides = "loss={aggregation:token_mean,dual_clip:3,clip_high:0.28}", "train.mini_batch=4"
    actor = settings_for(configure("backend=verl", *overrides)).actor_rollout_ref.actor
    assert (actor.loss_agg_mode, actor.clip_ratio_c, actor.clip_ratio_high) == ("token-mean", 3, 0.28)
    assert (actor.clip_ratio_low, actor.ppo_mini_batch_size) == (0.2, 4)


def test_dapo_brings_its_own_loss():
    actor = settings_for(configure("backend=verl", "method=dapo")).actor_rollout_ref.actor
    assert (actor.clip_ratio_low, actor.clip_ratio_high, actor.loss_agg_mode) == (0.2, 0.28, "token-mean")
    assert not actor.use_kl_loss


def test_betas_a_warmup_ratio_and_top_p_reach_verl():
    overrides = "optim={betas:[0,0.95],warmup_ratio:0.1}", "train={steps:25,top_p:0.9}"
    optim = settings_for(configure("backend=verl", *overrides)).actor_rollout_ref.actor.optim
    assert (optim.betas, optim.lr_warmup_steps) == ([0, 0.95], 3)
    sampling = Sampling.for_training(configure(*overrides))
    assert sampler_for(None, *overrides).parameters(Request(0, [1], 1, 0, 0), sampling)["top_p"] == 0.9


def test_method_all_leaves_out_the_methods_whose_aggregation_verls_sapo_lacks():
    configs = compose_sweep(["method=all", "backend=verl", "loss.type=sapo"], multirun=True)
    names = {config.method.name for config in configs}
    assert "grpo" in names and not names & {"dapo", "dr_grpo"}
    with pytest.raises(UserError, match="always averages over responses"):
        plan_sweep([configure("method=dapo", "backend=verl", "loss.type=sapo")])


@pytest.mark.parametrize(("architecture", "rates"), [("gpt2", {}), ("qwen2", {"attention_dropout": 0.5})])
def test_dropout_is_off_in_updates(tmp_path, architecture, rates):
    from verl.utils.config import omega_conf_to_dataclass

    folder = save_small_model(tmp_path, architecture=architecture, **rates)
    built = omega_conf_to_dataclass(settings_for(configure("backend=verl"), model=folder).actor_rollout_ref.model)
    ids = torch.tensor([[3, 4, 5, 6]])
    for config, is_steady in ((built.hf_config, True), (AutoConfig.from_pretrained(folder), False)):
        model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        assert torch.equal(model.train()(ids).logits, model.eval()(ids).logits) == is_steady


def test_the_critic_is_set_up_as_the_actor_is(small_model):
    from verl.utils.config import omega_conf_to_dataclass

    overrides = "backend.offload=true", "backend.micro_batch_tokens=9000", "train={steps:7,mini_batch:4}"
    settings = settings_for(configure("backend=verl", "method=ppo", *overrides), model=small_model)
    actor, critic = settings.actor_rollout_ref.actor, omega_conf_to_dataclass(settings.critic)
    assert (critic.enable, critic.model.path, critic.engine.strategy) == (True, str(small_model), "fsdp2")
    assert settings.critic.model.override_config == settings.actor_rollout_ref.model.override_config
    assert (critic.engine.param_offload, critic.engine.optimizer_offload) == (True, True)
    assert (critic.ppo_mini_batch_size, critic.ppo_infer_max_token_len_per_gpu) == (4, 9000)
    assert critic.engine.seed == critic.data_loader_seed == actor.data_loader_seed
    assert (critic.loss_agg_mode, critic.optim.total_training_steps) == (actor.loss_agg_mode, 7)
    algorithm = settings.algorithm
    assert (algorithm.adv_estimator, algorithm.gamma, algorithm.lam, critic.optim.lr) == ("gae", 1, 1, 1e-5)


@pytest.mark.parametrize(("steps", "step"), [(0, 0), (5, 5)])
def test_evaluation_needs_no_critic(steps, step):
    config = configure("backend=verl", "method=ppo", f"train.steps={steps}", "verl.critic.optim.lr=0.1")
    check_verl_run(config)
    assert settings_for(config, step).critic.enable is False


def test_an_architecture_without_a_value_head_is_refused(small_model, tmp_path):
    from samrpo.backends.verl.workers import check_has_value_head

    check_has_value_head(AutoConfig.from_pretrained(small_model))
    AutoConfig.for_model("gptj").save_pretrained(tmp_path)
    with pytest.raises(UserError, match="transformers has none for gptj"):
        check_has_value_head(AutoConfig.from_pretrained(tmp_path))


@pytest.mark.parametrize("override", ["method=drw", "method=pcgrad", "method.pcgrad=true", "log.gradients_every=2"])
def test_what_needs_each_objectives_gradient_is_refused_in_planning(override):
    with pytest.raises(UserError, match=f"{override.split('=')[0]}.* needs each objective's own gradient"):
        plan_sweep([configure("backend=verl", override)])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("actor_rollout_ref.actor.entropy_coeff", 0.01),
        ("actor_rollout_ref.actor.optim.lr", 0.5),
        ("actor_rollout_ref.rollout.enable_sleep_mode", False),
        ("actor_rollout_ref.rollout.engine_kwargs.vllm.kv_cache_dtype", "fp8"),
        ("actor_rollout_ref.model.override_config.attn_implementation", "eager"),
        ("ray_kwargs.ray_init.object_store_memory", 10**9),
    ],
)
def test_a_users_override_has_the_last_word(key, value):
    config = configure("backend=verl", f"verl.{key}={value}")
    check_verl_run(config)
    assert OmegaConf.select(settings_for(config), key) == value


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("verl.actor_rollout_ref.actor.entropy_coef=1", "Did you mean entropy_coeff?"),
        ("verl.traner.logger=[]", "Did you mean trainer?"),
        ("verl.actor_rollout_ref.rollout.n=4", "Set train.group_size instead"),
        ("verl.data.train_files=x", "would have no effect"),
        ("verl.actor_rollout_ref.model.lora_rank=8", "cannot honour"),
        ("verl.actor_rollout_ref.actor.loss_agg_mode=mean", "verl refused the settings"),
        ("verl.actor_rollout_ref.actor.fsdp_config.ulysses_sequence_parallel_size=2", "needs flash-attn"),
        ("verl.critic.optim.lr=0.1", "method=sa_mrpo has no critic"),
        ("method=grpo verl.algorithm.gamma=0.9", "method=grpo has no critic"),
        ("verl.algorithm.lam=0.9", "has no critic"),
        ("verl.trainer.critic_warmup=5", "has no critic"),
        ("method=ppo verl.critic.enable=false", "Set method instead"),
        ("method=ppo verl.critic.grad_clip=2", "Set verl.critic.optim.clip_grad instead"),
        ("method=ppo verl.critic.ppo_max_token_len_per_gpu=99", "Set backend.micro_batch_tokens instead"),
        ("method=ppo verl.critic.checkpoint.async_save=true", "cannot honour"),
        ("method=ppo verl.critic.model.path=other", "cannot honour"),
        ("method=ppo verl.critic.optim.rl=0.1", "verl has no key critic.optim.rl"),
        ("resources.gpus=3", "128 rollouts cannot be shared equally among 3 GPUs"),
        ("resources.gpus=2 backend.reserved_gpus=2", "leaves verl no GPU"),
        ("lora.rank=4", "needs backend=local"),
        ("resources.nodes=2", "needs cluster=slurm"),
        ("resources.nodes=2 cluster=slurm verl.transfer_queue.backend.storage_backend=MooncakeStore", "to anyone"),
        ("backend.tensor_parallel=2", "must divide the 1 GPUs"),
    ],
)
def test_what_cannot_work_is_refused(overrides, message):
    with pytest.raises(UserError, match=message.replace("?", r"\?")):
        check_verl_run(config := configure("backend=verl", *overrides.split()))
        settings_for(config)


@pytest.mark.parametrize(("package", "required"), [("verl", "0.9.1"), ("TransferQueue", "0.1.11")])
def test_another_version_of_verl_or_its_queue_is_refused(monkeypatch, package, required):
    check_verl_installed()
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "0.9.2" if name == package else installed(name))
    with pytest.raises(UserError, match=f"needs {package} {required}, and this environment has 0.9.2"):
        check_verl_installed()


def test_a_node_that_lacks_the_jobs_token_starts_nothing(monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    with pytest.raises(UserError, match="lacks the job's RAY_AUTH_TOKEN"):
        node.main(RunFolder(tmp_path))


def sampler_for(client, *overrides, sampling=None):
    settings = settings_for(configure("backend=verl", *overrides)).actor_rollout_ref.rollout
    return VerlSampler(client, 1, settings, Stops(None, {9, 2}, sampling))


def sample_with(client, prompts, *overrides):
    return sample_groups(lambda s: sampler_for(client, *overrides, sampling=s), prompts, [7, 8], Sampling(2, 5, 1.0))


def test_evaluation_keeps_its_protocol_whatever_training_does():
    sampler = sampler_for(None, "verl.actor_rollout_ref.rollout={top_k:5,top_p:0.5,repetition_penalty:2}")
    request = Request(0, [1], 40, 0, 0)
    assert sampler.parameters(request, Sampling.for_evaluation(configure("task=math"))) == {
        "max_tokens": 40,
        "temperature": 0.6,
        "top_p": 0.95,
        "top_k": -1,
        "repetition_penalty": 1.0,
        "stop_token_ids": [2, 9],
        "logprobs": False,
    }
    assert sampler.parameters(request, Sampling.for_training(configure())).items() >= {("top_k", 5), ("top_p", 0.5)}


class Client:
    """Answers later requests first, with the request's seed. Gives up on the prompt [0]."""

    def __init__(self):
        self.in_flight = 0

    async def generate(self, request_id, prompt_ids, sampling_params):
        self.in_flight += 1
        await asyncio.sleep(0.01 * prompt_ids[0])
        self.in_flight -= 1
        ending = "completed" if prompt_ids[0] else "aborted"
        return SimpleNamespace(token_ids=[*prompt_ids, sampling_params.get("seed")], log_probs=None, stop_reason=ending)


def test_rollouts_keep_their_order_and_a_groups_members_differ_under_full_determinism():
    groups = sample_with(Client(), [[3], [1]], "verl.actor_rollout_ref.rollout.full_determinism=true")
    assert [[rollout.response_ids[0] for rollout in group] for group in groups] == [[3, 3], [1, 1]]
    assert len({rollout.response_ids[1] for group in groups for rollout in group}) == 4


def test_a_failed_request_is_an_error_once_the_others_have_drained():
    with pytest.raises(RuntimeError, match="aborted"):
        sample_with(client := Client(), [[5], [0]])
    assert client.in_flight == 0


def test_an_episode_goes_to_the_least_busy_replica_and_stays_there():
    from samrpo.backends.verl.routing import LeastBusyClient

    def replica(name):
        async def generate(prompt_ids, **_):
            await may_finish[prompt_ids[0]].wait()
            return SimpleNamespace(replica=name, extra_fields={})

        return SimpleNamespace(generate=SimpleNamespace(remote=generate))

    async def request(number):
        return (await client.generate(str(number), prompt_ids=[number], sampling_params={})).replica

    async def requests():
        slow = asyncio.create_task(request(0))
        await asyncio.sleep(0)
        may_finish[1].set()
        meanwhile = [await request(1) for _ in range(3)]
        may_finish[0].set()
        return await slow, meanwhile, await request(1)

    may_finish = asyncio.Event(), asyncio.Event()
    client = LeastBusyClient(settings_for(configure("backend=verl")), {name: replica(name) for name in "ab"})
    assert asyncio.run(requests()) == ("a", ["b", "b", "b"], "b")
