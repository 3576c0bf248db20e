"""Each local loss's value and gradient, against verl's own functions and the values that TRL gives."""

import copy
import math
import random
from dataclasses import replace

import pytest
import torch
from support import StopAt, configure, logged, small_policy
from transformers import get_scheduler
from verl_support import require_verl

from samrpo import Objective, compute_advantages
from samrpo.analysis import load_metrics, load_samples
from samrpo.backends.chat import ChatFormat
from samrpo.backends.local.fast_paths import speed_up
from samrpo.backends.local.loss import importance_weights, loss_weights, policy_loss
from samrpo.backends.local.update import Learner
from samrpo.pretrained import ModelSource
from samrpo.records import Problem, Rollout

pytestmark = pytest.mark.slow

ADVANTAGES = [1.2, -1.2, 0.0, 0.0, -0.4, 0.9, 0.3, -2.0]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", -0.15),
        ("loss.aggregation=token_mean", -0.4667),
        ("method=dr_grpo", -0.175),
        ("loss.type=gspo", -0.2),
        ("loss.type=cispo", 0.4667),
        ("loss.type=cispo loss.clip_low=1 loss.clip_high=4", 0.6667),
        ("loss.type=sapo", -0.4145),
        ("loss.mask_truncated=true", 0.4),
        ("loss.mask_truncated=true loss.aggregation=token_mean", 0.8),
        ("loss.importance_cap=3 loss.aggregation=token_mean", -1.4),
    ],
)
def test_values_from_trl_and_verl(overrides, expected):
    """Two responses: ratios 1.5 and 1 at advantage 1, and 0.5 at -1. The sampler's mismatches are 4, 1 and 0.5."""
    config = configure("train.max_response_tokens=4", *overrides.split())
    new = torch.full((3,), -1.0)
    old = new - torch.tensor([1.5, 1, 0.5]).log()
    sampled = (old - torch.tensor([4, 1, 0.5]).log()).tolist()
    rollouts = [Rollout([0], [1, 1], sampled[:2], masked=config.loss.mask_truncated), Rollout([0], [1], sampled[2:])]
    losses, _ = policy_loss(new, old, torch.tensor([1.0, 1, -1]), [2, 1], config.loss)
    if cap := config.loss.importance_cap:
        losses = losses * importance_weights(old, rollouts, cap)
    weights = torch.tensor(loss_weights(rollouts, config)).repeat_interleave(torch.tensor([2, 1]))
    assert float(losses @ weights) == pytest.approx(expected, abs=1e-4)


def padded_logprobs(model, rollouts, temperature):
    """Return N x T log-probabilities and entropies, from one plain pass for each rollout."""
    from verl.utils.torch_functional import entropy_from_logits

    rows = []
    for rollout in rollouts:
        ids, start = torch.tensor([*rollout.prompt_ids, *rollout.response_ids]), len(rollout.prompt_ids)
        logits = model(ids[None]).logits[0, start - 1 : -1] / temperature
        logprobs = logits.log_softmax(-1).gather(1, ids[start:, None])[:, 0]
        rows.append(torch.stack([logprobs, entropy_from_logits(logits)], dim=1))
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).unbind(-1)


def verls_loss(model, old, rollouts, advantages, config):
    """Return the loss from verl's functions, under the settings that samrpo gives verl for this config."""
    from verl.trainer.ppo.core_algos import agg_loss, get_policy_loss_fn
    from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_weights
    from verl.workers.config import ActorConfig

    from samrpo.backends.verl.settings import _actor

    ours = _actor(config, seed=0, micro_batch_tokens=1)
    keys = "strategy", "use_dynamic_bsz", "clip_ratio_low", "clip_ratio_high", "clip_ratio_c"
    actor, mode = ActorConfig(rollout_n=2, **{key: ours[key] for key in keys}), ours["loss_agg_mode"]
    actor.global_batch_info.update(global_batch_size=len(rollouts), loss_scale_factor=ours["loss_scale_factor"])

    new, entropy = padded_logprobs(model, rollouts, config.train.temperature)
    before = padded_logprobs(old, rollouts, config.train.temperature)[0].detach()
    mask = torch.tensor([[t < len(r.response_ids) and not r.masked for t in range(new.shape[1])] for r in rollouts])
    weights = None
    if cap := config.loss.importance_cap:
        sampled = [torch.tensor(rollout.sampler_logprobs, dtype=torch.float64) for rollout in rollouts]
        mismatch = before - torch.nn.utils.rnn.pad_sequence(sampled, batch_first=True)
        weights, _ = compute_rollout_correction_weights(mismatch, mask.double(), "token", cap)
    advantages = torch.tensor(advantages, dtype=torch.float64)[:, None].expand_as(new)
    loss, _ = get_policy_loss_fn(ours["policy_loss"]["loss_mode"])(before, new, advantages, mask, mode, actor, weights)
    return loss - ours["entropy_coeff"] * agg_loss(entropy, mask, mode, **actor.global_batch_info)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    "overrides",
    [
        "loss.type=gspo loss.clip_low=0.05 loss.clip_high=0.1",
        "loss.type=gspo loss.aggregation=token_mean",
        "loss.type=cispo",
        "loss.type=sapo",
        "method=dr_grpo",
        "loss.entropy=0.3 train.temperature=0.7",
        "loss.importance_cap=1.5",
        "loss.mask_truncated=true loss.entropy=0.1",
        "loss.mask_truncated=true loss.type=cispo loss.importance_cap=2",
    ],
)
def test_the_value_and_gradient_are_verls(overrides, fast):
    require_verl()
    sizes = "train={group_size:2,prompts_per_step:4,mini_batch:2}", "backend.micro_batch_tokens=12"
    config = configure(*sizes, "optim={lr:0.02,max_grad_norm:null}", *overrides.split())
    rng, rollouts = random.Random(0), []
    for row in range(len(ADVANTAGES)):
        response = rng.choices(range(2, 12), k=rng.randint(1, 7))
        rollout = Rollout([3 + row // 2] * 3, response, [rng.uniform(-7, -5) for _ in response])
        rollouts.append(replace(rollout, masked=config.loss.mask_truncated and row % 3 == 1))
    model = small_policy("gpt2").model.double()
    plain, old, found = copy.deepcopy(model), copy.deepcopy(model), []
    if fast:
        speed_up(model)
    learner = Learner(model, None, config)

    def compare(*_):
        part = slice(4 * len(found), 4 * len(found) + 4)
        plain.load_state_dict(model.state_dict())
        loss = verls_loss(plain, old, rollouts[part], ADVANTAGES[part], config)
        expected = torch.autograd.grad(loss, list(plain.parameters()))
        torch.testing.assert_close([weight.grad for weight in model.parameters()], list(expected), atol=1e-6, rtol=0)
        found.append(loss.item())

    learner.optimizer.register_step_pre_hook(compare)
    metrics = learner.update(rollouts, ADVANTAGES)
    assert (metrics["loss"], len(found)) == (pytest.approx(sum(found) / 2, abs=1e-6), 2)
    assert (metrics["share/clipped"] > 0) == (config.loss.type != "sapo")


def test_dr_grpo_does_not_divide():
    objectives = [Objective("a"), Objective("b", weight=2)]
    result = compute_advantages([[1, 0], [0, 0], [1, 0.5], [1, None]], [0, 0, 1, 1], objectives, "dr_grpo")
    assert result.advantages.tolist() == [0.5, -0.5, 0, 0]


@pytest.mark.parametrize("schedule", ["constant", "linear", "cosine"])
def test_the_learning_rate_is_that_of_transformers_across_a_resume(workspace, schedule):
    settings = f"optim.schedule={schedule}", "optim.warmup_steps=2", "data.eval=[]"
    workspace.train(*settings, stop=StopAt(workspace.plan(*settings).folder, 3))
    run, optimizer = workspace.train(*settings), torch.optim.SGD([torch.zeros(1)], lr=0.01)
    scheduler = get_scheduler(schedule.replace("constant", "constant_with_warmup"), optimizer, 2, 6)
    assert load_metrics(run.path)["lr"].tolist() == pytest.approx([0.01 * scheduler.lr_lambdas[0](n) for n in range(6)])
    assert logged(run) == logged(workspace.train(*settings, "results_dir=whole"))


def test_the_rate_that_is_logged_is_the_one_that_is_used(workspace):
    still, first_of_warmup = (workspace.train("train.steps=1", key) for key in ("optim.lr=0", "optim.warmup_steps=1"))
    assert logged(still)[2] == logged(first_of_warmup)[2] != logged(workspace.train("train.steps=1"))[2]


def test_the_logged_entropy_is_the_mean_over_all_sampled_tokens(workspace, small_model):
    require_verl()
    settings = "train.temperature=0.7", "train.steps=1", "log.sample_groups=9", "loss.importance_cap=2"
    run, source = workspace.train(*settings), ModelSource(str(small_model))
    chat, samples = ChatFormat.load(source, workspace.plan().config), load_samples(run.path)
    rollouts = [Rollout(chat.encode(Problem(row.prompt)), row.response_ids.tolist()) for row in samples.itertuples()]
    _, entropies = padded_logprobs(source.load_language_model(), rollouts, 0.7)
    (line,), (uncorrected,) = run.metrics.read(), workspace.train(*settings[:-1]).metrics.read()
    assert line["entropy"] == pytest.approx(entropies.sum().item() / samples["tokens"].sum(), rel=1e-4)
    assert line["grad_norm"] == pytest.approx(uncorrected["grad_norm"], rel=1e-3)  # This sampler has no mismatch.


def test_an_entropy_bonus_raises_the_entropy(workspace):
    plain, with_bonus = (load_metrics(workspace.train(f"loss.entropy={n}").path)["entropy"] for n in (0, 5))
    assert plain.iloc[-1] < with_bonus.iloc[-1] < math.log(300)


def test_truncated_responses_leave_the_loss_and_keep_their_advantage(workspace):
    run = workspace.train("loss={mask_truncated:true,kl:0.1,entropy:0.1,aggregation:token_mean}", "train.steps=1")
    (line,), samples = run.metrics.read(), load_samples(run.path)
    assert (line["share/truncated"], line["grad_norm"], samples["advantage"].all()) == (1, 0, True)
