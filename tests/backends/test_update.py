"""The update against a plain version: one rollout at a time, one token at a time, in float64."""

import copy
import math
import random
import re
from dataclasses import replace
from functools import cache

import pytest
import torch
from support import configure, small_policy

from samrpo.backends.base import DivergedError
from samrpo.backends.local import attention
from samrpo.backends.local.logprobs import shares_prompts
from samrpo.backends.local.loss import loss_weights
from samrpo.backends.local.packing import pack, pack_groups
from samrpo.backends.local.update import Learner
from samrpo.records import Rollout

GROUP = 2
ADVANTAGES = [1.2, -1.2, 0.0, 0.0, -0.4, 0.9, 0.0, -2.0, 0.3, 0.3, -1.0, 0.3]
MASKS = ["111000011", "1", "1011", "111", "1111111", "1001011", "11", "101", "11001"]
"""Which tokens of each response the model sampled."""


def episode(prompt, response, mask):
    """A rollout with a mask as in `111000011`. The sampler's probabilities are arbitrary, and near the model's."""
    unsampled = tuple(range(*zeros.span()) for zeros in re.finditer("0+", mask))
    logprobs = [-3 - token / 2 for token, bit in zip(response, mask, strict=True) if bit == "1"]
    return Rollout(prompt, response, logprobs, unsampled=unsampled)


def make_rollouts():
    rng = random.Random(0)
    prompts = [rng.choices(range(2, 12), k=rng.randint(1, 6)) for _ in MASKS[::GROUP]]
    responses = [rng.choices(range(2, 12), k=len(mask)) for mask in MASKS]
    responses[5][:3] = responses[4][:3]
    rollouts = [episode(prompts[row // GROUP], responses[row], mask) for row, mask in enumerate(MASKS)]
    # All three repeat another's tokens. The first has another mask, and the second another advantage.
    return [*rollouts, episode(prompts[4], responses[8], "10111"), rollouts[0], rollouts[8]]


def plain_logprobs(model, rollout, temperature):
    """For each token that the model sampled, its log-probability and those of the whole vocabulary."""
    ids = [*rollout.prompt_ids, *rollout.response_ids]
    logprobs = (model(torch.tensor([ids])).logits[0] / temperature).log_softmax(-1)
    start = len(rollout.prompt_ids)
    own = [place for place in range(start, len(ids)) if not any(place - start in span for span in rollout.unsampled)]
    return [(logprobs[place - 1, ids[place]], logprobs[place - 1]) for place in own]


def plain_loss(model, old, reference, rollouts, advantages, config):
    loss, per_rollout = config.loss, []
    for rollout, advantage in zip(rollouts, advantages, strict=True):
        terms = []
        logprobs = (plain_logprobs(m, rollout, config.train.temperature) for m in (model, old, reference))
        for (new, every), (before, _), (initial, _), sampled in zip(*logprobs, rollout.sampler_logprobs, strict=True):
            ratio = (new - before.detach()).exp()
            gain = min(ratio * advantage, ratio.clamp(1 - loss.clip_low, 1 + loss.clip_high) * advantage)
            if loss.dual_clip and advantage < 0 and ratio > loss.dual_clip:
                gain = loss.dual_clip * advantage + 0 * ratio
            if loss.importance_cap:
                gain = gain * min(math.exp(before.item() - sampled), loss.importance_cap)
            back = (initial.detach() - new).exp()
            entropy = -every.exp() @ every
            terms.append(-gain + loss.kl * (back - back.log() - 1) - loss.entropy * entropy)
        per_rollout.append(torch.stack(terms))
    if loss.aggregation == "token_mean":
        return torch.cat(per_rollout).mean()
    if loss.aggregation == "constant":
        return torch.cat(per_rollout).sum() / (len(rollouts) * config.train.max_response_tokens)
    return torch.stack([terms.mean() for terms in per_rollout]).mean()


def plain_update(model, reference, rollouts, advantages, config):
    """Each mini-batch's loss and clipped gradient."""
    old, steps = copy.deepcopy(model), []
    optimizer = torch.optim.AdamW(model.parameters(), config.optim.lr, weight_decay=config.optim.weight_decay)
    size = GROUP * (config.train.mini_batch or config.train.prompts_per_step)
    for start in range(0, len(rollouts), size):
        optimizer.zero_grad()
        part = slice(start, start + size)
        loss = plain_loss(model, old, reference, rollouts[part], advantages[part], config)
        loss.backward()
        if config.optim.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), config.optim.max_grad_norm)
        steps.append((loss.item(), gradient(model)))
        optimizer.step()
    return steps


def gradient(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def make_learner(*overrides, path="shared"):
    config = configure(f"train.group_size={GROUP}", "train.prompts_per_step=6", "optim.lr=0.02", *overrides)
    # GPT-2 computes in float64 throughout, where Qwen2 normalises in float32.
    policies = [small_policy("gpt2"), small_policy("gpt2", initializer_range=0.2)]
    for policy in policies:
        policy.model.double()
    if path != "padded":
        policies = [policy.sped_up() for policy in policies]
        assert all(shares_prompts(policy.model) for policy in policies)
    policy, reference = (replace(one, paths=replace(one.paths, varlen=path == "varlen")) for one in policies)
    return Learner(policy, reference if config.loss.kl else None, config), reference.model


@cache
def plain_version(overrides):
    """Each mini-batch's loss and gradient, and the weights at the end."""
    learner, reference = make_learner(*overrides.split(), path="padded")
    steps = plain_update(learner.model, reference, make_rollouts(), ADVANTAGES, learner.config)
    return *zip(*steps, strict=True), learner.model.state_dict()


def flash_attention_in_float64(parts, queries, keys, scaling):
    outputs = []
    query, key, value = (part.transpose(0, 1) for part in parts)
    segments = query.split(queries.lengths, 1), key.split(keys.lengths, 1), value.split(keys.lengths, 1)
    for own in zip(*segments, strict=True):
        rows, columns = own[0].shape[1], own[1].shape[1]
        visible = torch.ones(rows, columns, dtype=bool).tril(columns - rows)  # The last query meets the last key.
        outputs.append(torch.nn.functional.scaled_dot_product_attention(*own, visible, scale=scaling))
    return torch.cat(outputs, 1).transpose(0, 1)


@pytest.mark.parametrize(
    ("micro_batch_tokens", "path"), [(1, "shared"), (16, "shared"), (10_000, "shared"), (24, "padded"), (30, "varlen")]
)
@pytest.mark.parametrize(
    "overrides",
    [
        "optim.max_grad_norm=null",
        "loss.aggregation=token_mean optim.max_grad_norm=null",
        "loss.aggregation=constant train.temperature=0.7 optim.max_grad_norm=0.01 optim.weight_decay=0.1",
        "loss.kl=0.3 loss.entropy=0.05 optim.max_grad_norm=null",
        "train.mini_batch=1",
        "train.mini_batch=2 loss.clip_low=0.1 loss.clip_high=0.28 loss.importance_cap=2 optim.max_grad_norm=null",
        "train.mini_batch=2 loss.dual_clip=1.1 loss.kl=0.1 loss.aggregation=token_mean",
    ],
)
def test_loss_gradient_and_weights_match_the_plain_version(overrides, micro_batch_tokens, path, monkeypatch):
    monkeypatch.setattr(attention, "flash_attention", flash_attention_in_float64)
    learner, _ = make_learner(*overrides.split(), f"backend.micro_batch_tokens={micro_batch_tokens}", path=path)
    gradients = []
    learner.optimizer.register_step_pre_hook(lambda *_: gradients.append(gradient(learner.model)))

    metrics = learner.update(make_rollouts(), ADVANTAGES)

    losses, expected, weights = plain_version(overrides)
    assert metrics["loss"] == pytest.approx(sum(losses) / len(losses), abs=1e-8)
    torch.testing.assert_close(torch.stack(gradients), torch.stack(expected), atol=1e-7, rtol=0)
    torch.testing.assert_close(learner.model.state_dict(), weights, atol=1e-7, rtol=0)
    assert (metrics["share/clipped"] > 0) == ("mini_batch" in overrides)


def test_a_token_mean_counts_only_what_the_model_sampled():
    config = configure("loss.aggregation=token_mean")
    assert loss_weights([episode([2], [3] * 9, "111000011")], config) == [1 / 5]


@pytest.mark.parametrize("setting", ["loss.clip_low=0.01", "loss.clip_high=0.01", "loss.dual_clip=1.1"])
def test_each_clip_is_reached_by_these_rollouts(setting):
    default, changed = (make_learner("train.mini_batch=2", *more)[0] for more in ([], [setting]))
    assert default.update(make_rollouts(), ADVANTAGES)["loss"] != changed.update(make_rollouts(), ADVANTAGES)["loss"]


def test_a_non_finite_loss_leaves_the_weights_alone():
    learner, _ = make_learner()
    before = copy.deepcopy(learner.model.state_dict())
    with pytest.raises(DivergedError, match="non-finite loss"):
        learner.update(make_rollouts(), [float("nan"), *ADVANTAGES[1:]])
    torch.testing.assert_close(learner.model.state_dict(), before, atol=0, rtol=0)


def test_packing_stays_within_the_budget_and_loses_nothing():
    assert list(pack([5, 30, 4, 10, 5, 9], max_tokens=20)) == [[2, 0, 4], [5, 3], [1]]


def test_packing_keeps_groups_whole_where_it_can_and_counts_a_prompt_once():
    def group(prompt, *lengths):
        return [Rollout(prompt, [0] * length) for length in lengths]

    rollouts = [*group([1] * 8, 1, 2, 3), *group([2] * 4, 4, 4), *group([3] * 99, 5, 5, 5), *group([4], 30)]
    assert sorted(pack_groups(rollouts, max_tokens=20)) == [[0, 1, 2], [3, 4], [5, 6], [7], [8]]
    assert list(pack_groups(group([1] * 199, 1, 1, 1), max_tokens=20)) == [[0, 1], [2]]
    assert list(pack_groups(rollouts[:5], max_tokens=26)) == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("budget", [2048, 4096, 8192])
def test_micro_batches_are_nine_tenths_full(budget):
    """A step of the GPU benchmark. A prompt that is read again for the rest of its group counts as waste."""
    rng = random.Random(0)
    lengths = [min(1024, 1 + int(rng.expovariate(1 / 450))) for _ in range(256)]
    rollouts = [Rollout([row // 8] * 100, [0] * length) for row, length in enumerate(lengths)]
    batches = list(pack_groups(rollouts, budget))
    assert sorted(row for batch in batches for row in batch) == list(range(256))
    for batch in batches:
        assert sum(lengths[row] for row in batch) + 100 * len({row // 8 for row in batch}) <= budget
    assert (sum(lengths) + 32 * 100) / (len(batches) * budget) >= 0.9


def test_duplicates_and_zero_advantages_cost_nothing_and_each_prompt_is_read_once():
    learner, _ = make_learner()
    read, (first, second, third) = [], (Rollout([3, 4, 5, 6], response) for response in ([7, 8, 9], [8, 9], [2] * 9))
    learner.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.extend(ids[0][0].tolist()))
    learner.update([first, second, first, third], [1.0, -2.0, 1.0, 0.0])
    assert read == [3, 4, 5, 6, 7, 8, 8]


@pytest.mark.parametrize("path", ["shared", "varlen"])
def test_a_start_that_episodes_share_is_read_once(path, monkeypatch):
    monkeypatch.setattr(attention, "flash_attention", flash_attention_in_float64)
    policy, read = make_learner(path=path)[0].policy, []
    responses = [[5, 6, 7, 8], [5, 6, 9, 8, 7], [5, 6, 9, 8, 2, 3], [5, 6, 4], [5, 6, 7, 8, 9]]
    rollouts = [episode([3, 4], response, "10".ljust(len(response), "1")) for response in responses]
    rollouts.append(episode([4], responses[0], "1011"))
    expected = torch.stack([own for rollout in rollouts for own, _ in plain_logprobs(policy.model, rollout, 1)])

    policy.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.extend(ids[0][0].tolist()))
    torch.testing.assert_close(policy.logprobs(rollouts, 1), expected)
    assert read == [3, 4, 4, 5, 6, 7, 9, 8, 2, 8, 5, 6, 7]
