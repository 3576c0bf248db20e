import asyncio
import gc
import weakref
from contextlib import nullcontext

import pytest
import torch
from gpu_support import pretend_gpu
from support import small_policy

from samrpo.backends.base import DivergedError
from samrpo.backends.local.kv_cache import Past
from samrpo.backends.local.sampler import BuiltinSampler, choose_tokens
from samrpo.backends.sampler import Request, run_batch, sample_groups
from samrpo.backends.sampling import Sampling
from samrpo.records import Rollout
from samrpo.training.preflight import eager_logprobs

PROMPTS = [[5, 6, 7, 8, 9, 10, 11], [12], [13, 14, 15], [12]]
ARCHITECTURES = {
    "qwen2": {},
    "llama": {},
    "gpt2": {},
    "bloom": {},
    "mamba": {},
    "gemma3_text": {"head_dim": 8, "sliding_window": 4},
    "mixtral": {"num_local_experts": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


def sample(policy, prompts, seeds, sampling, batch_tokens):
    groups = sample_groups(BuiltinSampler(policy, batch_tokens).open, prompts, seeds, sampling)
    return [[rollout.response_ids for rollout in group] for group in groups]


def ending_early(architecture="qwen2"):
    """A tenth of its tokens end a response, so rows leave a batch at different times."""
    policy = small_policy(architecture, **ARCHITECTURES[architecture])
    policy.model.generation_config.eos_token_id = list(range(1, 260, 10))
    return policy.sped_up()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_batches_agree_with_reading_each_sequence_alone(architecture):
    policy = ending_early(architecture)
    groups = sample(policy, PROMPTS, range(4), Sampling(2, 8, temperature=0), batch_tokens=1000)
    rollouts, expected_logprobs = [], []
    for prompt, group in zip(PROMPTS, groups, strict=True):
        response = []
        while len(response) < 8 and not policy.end_ids & set(response):
            logprobs = policy.model(torch.tensor([prompt + response])).logits[0, -1].log_softmax(-1)
            response.append(int(logprobs.argmax()))
            expected_logprobs.append(logprobs.max())
        assert group == [response, response]
        rollouts.append(Rollout(prompt, response))
    found = policy.logprobs(rollouts, temperature=1)
    torch.testing.assert_close(found, torch.stack(expected_logprobs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_samples_depend_on_their_seed_and_not_on_batching(architecture):
    policy, sampling = ending_early(architecture), Sampling(3, 8, temperature=1.5)
    together, alone = (sample(policy, PROMPTS, range(4), sampling, tokens) for tokens in (1000, 1))
    assert together == alone
    assert together[1] != together[3]
    assert all(group[0] != group[1] != group[2] for group in together)
    assert len({len(response) for group in together for response in group}) > 1


def test_the_models_own_generation_settings_play_no_part():
    policy, sampling = ending_early(), Sampling(3, 8, temperature=1)
    before = sample(policy, PROMPTS, range(4), sampling, 1000)
    policy.model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    assert sample(policy, PROMPTS, range(4), sampling, 1000) == before


@pytest.mark.parametrize(
    ("temperature", "top_p", "shares"),
    [
        (1, 1, [0.1, 0, 0.5, 0.15, 0.25]),
        (0.5, 1, [0.029, 0, 0.725, 0.065, 0.181]),
        (1, 0.8, [0, 0, 0.556, 0.167, 0.278]),
        (0.5, 0.8, [0, 0, 0.8, 0, 0.2]),
        (1, 1e-9, [0, 0, 1, 0, 0]),
        (0, 1, [0, 0, 1, 0, 0]),
    ],
)
def test_tokens_follow_the_distribution(temperature, top_p, shares):
    draws = torch.arange(2000, dtype=torch.float64) / 2000
    logits = torch.tensor([0.1, 0, 0.5, 0.15, 0.25]).log().expand(len(draws), -1)
    tokens, *_ = choose_tokens(logits, draws, Sampling(1, 1, temperature, top_p))
    assert (tokens.bincount(minlength=5) / len(draws)).tolist() == pytest.approx(shares, abs=0.002)


def test_log_probabilities_and_entropy_are_those_of_the_nucleus():
    logits, nucleus = torch.tensor([[0.3, 0.5, 0.2]] * 2).log(), torch.tensor([0.625, 0.375])
    tokens, logprobs, entropies = choose_tokens(logits, torch.tensor([0.1, 0.9]).double(), Sampling(1, 1, 1, 0.6))
    assert tokens.tolist() == [1, 0]
    torch.testing.assert_close(logprobs, nucleus.log())
    torch.testing.assert_close(entropies, -(nucleus * nucleus.log()).sum().expand(2))


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_non_finite_logits_stop_sampling(value):
    with pytest.raises(DivergedError):
        choose_tokens(torch.tensor([[0, value]]), torch.tensor([0.5]), Sampling(1, 1, temperature=0))


def three_turns(policy, batch_tokens, delay=lambda row: 0):
    """Sample episodes whose turns, and the tokens between them, differ in length. Every third ends a turn early."""

    async def play(sampler, row):
        group, member = divmod(row, 3)
        rollout = await sampler(Request(row, PROMPTS[group], 1 + row % 5, group, member))
        for turn in range(2 - (row % 3 == 0)):
            await asyncio.sleep(delay(row))
            context = [*PROMPTS[group], *rollout.response_ids, *range(20, 20 + (row * turn + row) % 7)]
            rollout = rollout.then(await sampler(Request(row, context, 6, 10 + turn, member)))
        return rollout

    sampling = Sampling(3, 40, 1.0, logprobs=True, several_turns=True)
    return run_batch(BuiltinSampler(policy, batch_tokens).open(sampling), play, 12)


@pytest.mark.parametrize("batch_tokens", [1000, 45])
@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "qwen2 without sharing"])
def test_later_turns_agree_with_one_plain_pass(architecture, batch_tokens):
    policy = ending_early(architecture.split()[0])
    if "without" in architecture:
        policy.model.set_attn_implementation("sdpa")
    rollouts = three_turns(policy, batch_tokens)
    as_sampled = torch.tensor([logprob for rollout in rollouts for logprob in rollout.sampler_logprobs])
    with torch.no_grad():
        in_the_loss = policy.logprobs(rollouts, temperature=1)
    policy.model.set_attn_implementation("eager")
    expected = eager_logprobs(policy.model, rollouts)
    torch.testing.assert_close(as_sampled, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(in_the_loss, expected, atol=1e-4, rtol=0)


def test_how_long_an_episode_waits_between_turns_changes_no_number():
    policy = ending_early()
    assert three_turns(policy, 1000, lambda row: row / 500) == three_turns(policy, 1000, lambda row: (12 - row) / 500)


def test_no_token_is_read_twice():
    policy, read = ending_early(), []
    policy.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    rollouts = three_turns(policy, 1000)
    prompts = sum(map(len, {tuple(prompt) for prompt in PROMPTS}))
    assert sum(read) <= prompts + sum(len(rollout.response_ids) - 1 for rollout in rollouts)


def test_the_models_own_cache_is_kept_between_turns_too():
    policy, widths = ending_early(), []
    policy.model.set_attn_implementation("sdpa")
    policy.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: widths.append(ids[0].shape[1]))
    three_turns(policy, 1000)
    # The longest prompt, and then twice a turn's last token with six after it.
    assert [width for width in widths if width > 1] == [7, 7, 7]


@pytest.fixture
def pasts(monkeypatch):
    """The pasts that are still held. Garbage collection is off, as a GPU's memory cannot wait for it."""
    alive, make = weakref.WeakValueDictionary(), Past.__init__

    def noting(past, *fields):
        make(past, *fields)
        alive[id(past)] = past

    monkeypatch.setattr(Past, "__init__", noting)
    gc.disable()
    yield alive
    gc.enable()


def test_pasts_take_no_more_room_than_a_batch_where_a_group_has_different_prompts(pasts):
    async def play(sampler, row):
        await sampler(Request(row, [2 + row] * 20, 1, 0, row))
        return sum(past.tokens for past in pasts.values())

    held = run_batch(BuiltinSampler(ending_early(), 60).open(Sampling(12, 1, 1.0, several_turns=True)), play, 12)
    assert max(held) == 60
    assert not pasts


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_later_turn_that_runs_out_of_memory_frees_the_pasts_and_is_sampled_again(pasts, on_gpu, monkeypatch):
    policy, held = ending_early(), []
    monkeypatch.setattr(gc, "collect", lambda: None)

    def fail_in_the_second_round(*_):
        held.append(len(pasts))
        if len(held) == 17:
            raise torch.OutOfMemoryError

    with pretend_gpu() if on_gpu else nullcontext():
        expected = three_turns(policy, 120)
        policy.model.get_input_embeddings().register_forward_pre_hook(fail_in_the_second_round)
        found = three_turns(policy, 120)
    assert [rollout.response_ids for rollout in found] == [rollout.response_ids for rollout in expected]
    assert held[16] > held[17] == 0
    assert not pasts
