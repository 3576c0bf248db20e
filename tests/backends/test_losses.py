"""Each local loss's value and gradient, against verl's own functions and the values that TRL gives."""

import copy
import math
import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from support import StopAt, configure, logged, small_policy
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import TrainingArguments, get_scheduler
from verl_support import require_verl

from samrpo import Objective, compute_advantages
from samrpo.analysis import load_metrics, load_samples
from samrpo.backends.chat import ChatFormat
from samrpo.backends.local.loss import (
    importance_weights,
    kl_to_reference,
    logged_means,
    loss_weights,
    policy_loss,
    sampler_logprobs,
)
from samrpo.backends.local.update import Learner
from samrpo.config import LossConfig, OptimConfig
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.records import Problem, Rollout
from samrpo.training.step_log import mean_entropy

pytestmark = pytest.mark.slow

ADVANTAGES = [1.2, -1.2, 0.0, 0.0, -0.4, 0.9, 0.3, -2.0]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", -0.15),
        ("loss.aggregation=token_mean", -0.4667),
        ("method=dr_grpo", -0.175),
        ("loss.type=gspo loss.clip_low=0.2 loss.clip_high=0.2", -0.2),
        ("loss.type=cispo loss.clip_low=0.2 loss.clip_high=0.2", 0.4667),
        ("loss.type=cispo", 0.6667),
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
        losses = losses * importance_weights(old, sampler_logprobs(rollouts).to(old), cap)
    weights = torch.tensor(loss_weights(rollouts, config)).repeat_interleave(torch.tensor([2, 1]))
    assert float(losses @ weights) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", (0.2, 0.2, "sequence_mean")),
        ("loss.type=gspo", (3e-4, 4e-4, "sequence_mean")),
        ("loss.type=cispo", (1, 4, "token_mean")),
        ("loss.type=gspo loss.clip_high=0.2", (3e-4, 0.2, "sequence_mean")),
        ("method=dapo loss.type=clip", (0.2, 0.28, "token_mean")),
        ("method=dapo loss.type=gspo", (3e-4, 4e-4, "token_mean")),
        ("method=dapo loss.type=sapo", (0.2, 0.28, "token_mean")),
        ("method=dr_grpo loss.type=cispo", (1, 4, "constant")),
    ],
)
def test_each_loss_has_its_papers_clip(overrides, expected):
    loss = configure(*overrides.split()).loss
    assert (loss.clip_low, loss.clip_high, loss.aggregation) == expected


def test_a_users_method_keeps_its_clip_only_with_its_own_loss():
    own = {"type": "gspo", "clip_high": 0.01}
    kept, replaced = LossConfig().with_defaults(own), LossConfig(type="clip").with_defaults(own)
    assert (kept.clip_low, kept.clip_high, replaced.clip_low, replaced.clip_high) == (3e-4, 0.01, 0.2, 0.2)


def gpt2_in_float64(**settings):
    policy = small_policy("gpt2", **settings)
    policy.model.double()
    return policy


def padded_logprobs(model, rollouts, temperature):
    """Return N x T log-probabilities and entropies, from one plain pass for each rollout."""
    from verl.utils.torch_functional import entropy_from_logits

    rows = []
    for rollout in rollouts:
        ids, start = torch.tensor([*rollout.prompt_ids, *rollout.response_ids]), len(rollout.prompt_ids)
        logits = model(ids[None]).logits[0, start - 1 : -1] / temperature
        logprobs = logits.log_softmax(-1).gather(1, ids[start:, None])[:, 0]
        rows.append(torch.stack([logprobs, entropy_from_logits(logits)], dim=1))
    return pad_sequence(rows, batch_first=True).unbind(-1)


def nested(rows):
    return torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)


def verls_loss(config, rollouts, advantages, new, entropy, before, reference):
    """Return the loss and its sums as verl's actor has them, a micro-batch of three and one of the rest.

    The last four arguments are N x T: the policy's log-probabilities and entropies, the old policy's, the reference's.
    """
    from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_weights
    from verl.utils import tensordict_utils
    from verl.workers.config import FSDPActorConfig, PolicyLossConfig

    from samrpo.backends.verl.batch import as_fields
    from samrpo.backends.verl.loss import SUMS, actor_loss
    from samrpo.backends.verl.settings import _actor
    from samrpo.backends.verl.trainer import spread_over_tokens

    ours = _actor(config, seed=0, micro_batch_tokens=1) | config.verl.get("actor_rollout_ref", {}).get("actor", {})
    flat = {key: value for key, value in ours.items() if not isinstance(value, dict)}
    actor = FSDPActorConfig(rollout_n=2, policy_loss=PolicyLossConfig(**ours["policy_loss"]), **flat)
    can_skip = not (config.loss.kl or config.loss.entropy)
    skipped = [one.masked or (can_skip and not score) for one, score in zip(rollouts, advantages, strict=True)]
    data = as_fields(rollouts, advantages, list(map(str, range(len(rollouts)))), skipped)
    lengths = data["responses"].offsets().diff().tolist()
    prompts = data["prompts"].offsets().diff().tolist()

    def ragged(values):
        return [row[:length] for row, length in zip(values, lengths, strict=True)]

    def padded(name):
        return data[name].to_padded_tensor(0, before.shape).to(before)

    def as_output(values):
        """verl reads a token's value from the position before it."""
        return [pad(row, (prompt - 1, 1)) for row, prompt in zip(ragged(values), prompts, strict=True)]

    data["old_log_probs"], data["ref_log_prob"] = nested(ragged(before)), nested(ragged(reference))
    mask = padded("response_mask")
    spread, _ = spread_over_tokens(padded("rm_scores"), mask)
    data["advantages"] = nested(ragged(spread))
    if cap := config.loss.importance_cap:
        weights, _ = compute_rollout_correction_weights(before - padded("rollout_log_probs"), mask, "token", cap)
        data["rollout_is_weights"] = nested(ragged(weights))

    sizes = {"dp_size": 1, "batch_num_tokens": data["loss_mask"].sum().item(), "global_batch_size": len(rollouts)}
    total, sums = 0, Counter()
    for part in (slice(3), slice(3, None)):
        micro_batch = tensordict_utils.index_select_tensor_dict(data, list(range(len(rollouts)))[part])
        tensordict_utils.assign_non_tensor(micro_batch, **sizes)
        output = {"log_probs": torch.cat(as_output(new)[part]), "entropy": torch.cat(as_output(entropy)[part])}
        loss, metrics = actor_loss(config=actor, model_output=output, data=micro_batch, dp_group=None)
        total += loss
        sums.update({name.removeprefix(SUMS): metrics[name].aggregate() for name in metrics if name.startswith(SUMS)})
    return total, sums


def random_episode(rng, prompt, turns):
    rollout = Rollout(prompt, [])
    for turn in range(turns):
        between = rng.choices(range(2, 12), k=rng.randint(1, 4) if turn else 0)
        reply = rng.choices(range(2, 12), k=rng.randint(1, 7 // turns))
        logprobs = [rng.randint(-7 * 64, -5 * 64) / 64 for _ in reply]  # Exact in verl's float32.
        rollout = rollout.then(Rollout([*prompt, *rollout.response_ids, *between], reply, logprobs))
    return rollout


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    "overrides",
    [
        "loss.type=gspo loss.clip_low=0.05 loss.clip_high=0.1",
        "loss.type=gspo loss.aggregation=token_mean",
        "loss.type=cispo loss.clip_high=0.1",
        "loss.type=sapo",
        "method=dr_grpo",
        "loss.entropy=0.3 train.temperature=0.7",
        "loss.importance_cap=1.5",
        "loss.mask_truncated=true loss.entropy=0.1",
        "loss.mask_truncated=true loss.type=cispo loss.clip_low=0.1 loss.importance_cap=2",
        "loss.kl=0.3 loss.mask_truncated=true",
        "loss.kl=0.3 loss.kl_correction=true method=dr_grpo",
    ],
)
def test_the_value_gradient_and_metrics_are_verls(overrides, fast):
    """On episodes of one to three turns."""
    require_verl()
    sizes = "train={group_size:2,prompts_per_step:4,mini_batch:2}", "backend.micro_batch_tokens=12"
    config = configure(*sizes, "optim={lr:0.02,max_grad_norm:null}", *overrides.split())
    rng, rollouts = random.Random(0), []
    for row in range(len(ADVANTAGES)):
        rollout = random_episode(rng, [3 + row // 2] * 3, turns=[2, 1, 3, 1, 1, 3, 2, 2][row])
        rollouts.append(replace(rollout, masked=config.loss.mask_truncated and row % 3 == 1))
    policy, reference = gpt2_in_float64(), gpt2_in_float64(initializer_range=0.2)
    model = policy.model
    plain, old, found, sums = copy.deepcopy(model), copy.deepcopy(model), [], Counter()
    learner = Learner(policy.sped_up() if fast else policy, reference if config.loss.kl else None, config)

    def compare(*_):
        part = slice(4 * len(found), 4 * len(found) + 4)
        plain.load_state_dict(model.state_dict())
        own = padded_logprobs(plain, rollouts[part], config.train.temperature)
        others = old, reference.model
        fixed = [padded_logprobs(m, rollouts[part], config.train.temperature)[0].detach() for m in others]
        loss, own_sums = verls_loss(config, rollouts[part], ADVANTAGES[part], *own, *fixed)
        expected = torch.autograd.grad(loss, list(plain.parameters()))
        torch.testing.assert_close([weight.grad for weight in model.parameters()], list(expected), atol=1e-6, rtol=0)
        found.append(loss.item())
        sums.update(own_sums)

    learner.optimizer.register_step_pre_hook(compare)
    metrics = learner.update(rollouts, ADVANTAGES)
    del metrics["grad_norm"], metrics["sampler_gap"]
    assert len(found) == 2
    assert metrics == pytest.approx({"loss": sum(found) / 2, **logged_means(sums)}, abs=1e-6)
    assert (metrics["share/clipped"] > 0) == (config.loss.type != "sapo")


@pytest.mark.parametrize("kind", ["clip", "gspo", "cispo", "sapo"])
def test_the_backends_agree_at_extreme_ratios(kind):
    require_verl()
    config = configure(f"loss.type={kind}", "loss.kl=0.5")
    gaps = torch.tensor([-25, -15, -3, 3, 15, 25.0] * 2, dtype=torch.float64)
    advantages, rollouts = [1.0] * 6 + [-1.0] * 6, [Rollout([1], [2])] * 12
    new = torch.full_like(gaps, -30, requires_grad=True)
    before, reference = -30 - gaps, -30 + gaps.roll(1)
    theirs, _ = verls_loss(config, rollouts, advantages, *(t[:, None] for t in (new, gaps, before, reference)))
    losses, _ = policy_loss(new, before, new.new_tensor(advantages), [1] * 12, config.loss)
    ours = (losses + 0.5 * kl_to_reference(new, reference, before, correct=False)).mean()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, new), torch.autograd.grad(theirs, new))


@pytest.mark.parametrize(
    ("override", "gap", "kl", "slope"),
    [
        ("loss.kl_correction=false", 3, math.exp(3) - 4, 1 - math.exp(3)),
        ("loss.kl_correction=true", 3, math.exp(3) - 4, -3),
        ("loss.kl_correction=false", 1, math.e - 2, 1 - math.e),
        ("verl.actor_rollout_ref.actor.kl_loss_type=low_var_kl", 1, math.e - 2, 1 - math.e),
        ("verl.actor_rollout_ref.actor.kl_loss_type=low_var_kl", 3, 10, 0),
    ],
)
def test_on_verl_the_kl_term_has_no_cap_unless_verls_own_is_chosen(override, gap, kl, slope):
    require_verl()
    config = configure("backend=verl", "loss.kl=1", override)
    new = torch.full((4, 1), -5.0, dtype=torch.float64, requires_grad=True)
    old = new.detach()
    loss, sums = verls_loss(config, [Rollout([1], [2])] * 4, [0.0] * 4, new, old, old, old + gap)
    loss.backward()
    assert (loss.item(), logged_means(sums)["kl"], new.grad.sum().item()) == pytest.approx((kl, kl, slope), abs=1e-5)


@pytest.mark.parametrize("aggregation", ["sequence_mean", "token_mean", "constant"])
def test_logged_means_are_over_the_rollouts_in_the_loss(aggregation):
    def metrics_of(rollouts, advantages):
        sizes = f"train={{group_size:{len(rollouts) // 2},prompts_per_step:2,mini_batch:1}}"
        config = configure(sizes, f"loss={{kl:0.1,aggregation:{aggregation},clip_low:0,clip_high:0}}", "optim.lr=1e-9")
        policies = [gpt2_in_float64(initializer_range=scale) for scale in (0.3, 0.2)]
        metrics = Learner(*policies, config).update(rollouts, advantages)
        return metrics["kl"], metrics["share/clipped"]

    # The last two are duplicates, and the first mini-batch is on-policy.
    kept = [Rollout([3], [4, 5]), Rollout([3], [6]), Rollout([3], [4, 5]), Rollout([3], [4, 5])]
    masked = [Rollout([3], [7] * 5, masked=True)] * 2
    alone = metrics_of(kept, [1, -1, 1, 1])
    assert alone[0] > 0 and alone[1] == 4 / 7
    assert metrics_of([*kept[:2], *masked, *kept[2:], *masked], [1, -1, 1, 1] + [1] * 4) == pytest.approx(alone)
    assert all(map(math.isnan, metrics_of(masked * 2, [1, -1, 1, -1])))


def test_the_logged_entropy_leaves_out_masked_rollouts():
    rollouts = [Rollout([3], [4, 5], entropy=3.0), Rollout([3], [4], [-0.6]), Rollout([3], [7], entropy=9.0)]
    assert mean_entropy([*rollouts[:2], replace(rollouts[2], masked=True)]) == pytest.approx(3.6 / 3)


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


@pytest.mark.parametrize(("ratio", "steps"), [(0.1, 25), (0.5, 4), (0.01, 3), (0.3, 1)])
def test_a_warmup_ratio_is_that_of_transformers(tmp_path, ratio, steps):
    optim = OptimConfig(schedule="cosine", warmup_ratio=ratio)
    warmup = TrainingArguments(tmp_path, warmup_steps=ratio, use_cpu=True).get_warmup_steps(steps)
    (factor,) = get_scheduler("cosine", torch.optim.SGD([torch.zeros(1)]), warmup, steps).lr_lambdas
    assert [optim.lr_factor(n, steps) for n in range(steps)] == pytest.approx([factor(n) for n in range(steps)])


@pytest.mark.parametrize(
    "overrides",
    ["optim.warmup_steps=2 optim.warmup_ratio=0.1", "optim.warmup_ratio=2", "optim.betas=[0.9]", "optim.betas=[0,1]"],
)
def test_bad_optimiser_settings_are_named(overrides):
    with pytest.raises(UserError, match=overrides.partition("=")[0]):
        configure(*overrides.split())


def test_adamw_takes_its_betas():
    learner = Learner(small_policy(), None, configure("optim.betas=[0,0.95]"))
    assert learner.optimizer.defaults["betas"] == (0, 0.95)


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
