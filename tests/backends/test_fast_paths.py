"""Each fast path against the model as transformers runs it, one whole sequence at a time."""

import copy
import random
from dataclasses import replace

import pytest
import torch
from support import logged, small_policy

from samrpo.analysis import load_evaluations
from samrpo.backends.local import decoding, logprobs
from samrpo.backends.local.checkpointing import checkpointing
from samrpo.backends.local.logprobs import shares_prompts
from samrpo.backends.local.onednn import OneDnnLinear
from samrpo.backends.local.policy import Policy
from samrpo.pretrained import ModelSource
from samrpo.records import Rollout
from samrpo.runs.process import StopRequest

pytestmark = pytest.mark.slow

GROUPED_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
ONLY_ATTENTION = {"layer_types": ["attention"] * 2, "num_local_experts": 0, "mamba_n_heads": 2}
ARCHITECTURES = {
    # Its settings, whether it shares prompts, and whether its logits can be made in chunks.
    "qwen2": (GROUPED_HEADS, True, True),
    "llama": ({}, True, True),
    "qwen3": ({"head_dim": 8, **GROUPED_HEADS}, True, True),
    "gpt2": ({}, True, True),
    "mixtral": ({"num_local_experts": 2, "sliding_window": None}, True, True),
    "granitemoehybrid": ({"logits_scaling": 4, "position_embedding_type": "rope", **ONLY_ATTENTION}, True, True),
    "mistral": ({"sliding_window": 9}, False, True),
    "gemma3_text": ({"head_dim": 8, "sliding_window": 9}, False, True),
    "gemma2": ({"head_dim": 8}, False, False),
    "granite": ({"logits_scaling": 2.0}, False, False),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, False, True),
    "bloom": ({}, False, True),
    "mamba": ({}, False, True),
}


def rollouts_of(*shapes):
    rng = random.Random(0)
    prompts = [(rng.choices(range(2, 99), k=prompt), lengths) for prompt, lengths in shapes]
    return [Rollout(prompt, rng.choices(range(2, 99), k=n)) for prompt, lengths in prompts for n in lengths]


ROLLOUTS = rollouts_of((12, (1, 7, 3)), (1, (9, 2)), (5, (1,)))


def plainly(policy, rollouts, temperature):
    rows = []
    for rollout in rollouts:
        ids = torch.tensor([*rollout.prompt_ids, *rollout.response_ids])
        every = (policy.model(ids[None]).logits[0, :-1] / temperature).log_softmax(-1).gather(1, ids[1:, None])
        rows.append(every[len(rollout.prompt_ids) - 1 :, 0])
    return torch.cat(rows)


def with_gradient(find, policy, rollouts=ROLLOUTS):
    values = find(policy, rollouts, 0.7)
    total = values @ torch.linspace(-1, 1, len(values))
    gradients = torch.autograd.grad(total, policy.model.parameters(), allow_unused=True)
    return values, torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])


def kept_for_backward(policy, rollouts):
    """Numbers, not counting the weights."""
    kept, weights = {}, {weight.data_ptr() for weight in policy.model.parameters()}
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.setdefault(t.data_ptr(), t), lambda t: t):
        policy.logprobs(rollouts, 1)
    return sum(tensor.numel() for address, tensor in kept.items() if address not in weights)


@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_log_probabilities_and_gradient_on_whichever_path_a_model_takes(architecture, recomputes, monkeypatch):
    monkeypatch.setattr(logprobs, "LOGITS_PER_CHUNK", 2000)
    settings, *paths = ARCHITECTURES[architecture]
    plain = small_policy(architecture, **settings)
    fast = replace(plain, model=copy.deepcopy(plain.model)).sped_up()
    assert [shares_prompts(fast.model), fast.paths.linear_head] == paths
    with checkpointing(fast.model, enabled=recomputes):
        found = with_gradient(Policy.logprobs, fast)
    expected = with_gradient(plainly, plain)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * float(expected[1].abs().max()))


def test_a_model_that_mixes_tokens_outside_attention_is_caught_by_the_probe():
    policy = small_policy("llama")
    policy.model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output.cumsum(dim=1))
    assert not shares_prompts(policy.sped_up().model)


def test_responses_of_one_token():
    policy = small_policy().sped_up()
    rollouts = rollouts_of((1, (1, 1)))
    torch.testing.assert_close(policy.logprobs(rollouts, 1), plainly(policy, rollouts, 1))


@torch.no_grad()
def test_shared_decoding_as_rows_branch_and_finish_and_the_cache_grows():
    policy = small_policy("qwen2", **GROUPED_HEADS).sped_up()
    prompts, rng = [[5, 6, 7, 8], [9], [10, 11]], torch.Generator().manual_seed(0)
    shared, plain = (
        decoding.start_decoding(policy.model, prompts, policy.paths),
        decoding.PlainDecoder(policy.model, prompts),
    )
    assert isinstance(shared, decoding.SharedDecoder)
    changes, rows = {0: [2, 0, 0, 1, 2, 0], 5: [0, 1, 2, 4, 5], 20: [1, 4], 38: [1]}, []
    for step in range(40):
        torch.testing.assert_close(shared.logits(), plain.logits(), rtol=0, atol=1e-4)
        rows = torch.tensor(changes.get(step, range(len(rows))))
        tokens = torch.randint(2, 99, rows.shape, generator=rng)
        for decoder in (shared, plain):
            decoder.advance(rows, tokens)


def test_logits_are_never_all_kept_and_checkpointing_keeps_less_still(monkeypatch):
    monkeypatch.setattr(logprobs, "LOGITS_PER_CHUNK", 2**20)
    policy = small_policy(vocab_size=150_000).sped_up()
    rollouts = rollouts_of((5, (256,)))
    kept = kept_for_backward(policy, rollouts)
    assert kept < 256 * 150_000 / 20
    with checkpointing(policy.model):
        assert kept_for_backward(policy, rollouts) < kept - 256 * 16 * 10


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this torch has no oneDNN")
@pytest.mark.parametrize("shape", [(1, 96), (2, 8, 96), (3, 50, 96)])
def test_onednn_layers(shape):
    plain, fast, rows = torch.nn.Linear(96, 80), OneDnnLinear(96, 80), torch.randn(shape, requires_grad=True)
    fast.load_state_dict(plain.state_dict())
    found, expected = (torch.autograd.grad(f(rows).square().sum(), [rows, *f.parameters()]) for f in (fast, plain))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)
    with torch.no_grad():
        torch.testing.assert_close(fast(rows), plain(rows))


def weights_of(folder):
    return Policy.load(ModelSource(str(folder)), torch.device("cpu")).model.state_dict()


class StopAfter(StopRequest):
    def __init__(self, workspace, calls):
        self.is_set = lambda: workspace.reward_calls() >= calls


def test_lora_trains_only_its_modules_exports_an_ordinary_model_and_resumes_exactly(workspace, small_model):
    settings = "lora={rank:2,modules:[v_proj,up_proj]}", "loss.kl=0.1", "backend.gradient_checkpointing=true"
    whole = workspace.train(*settings)
    before, after = weights_of(small_model), weights_of(whole.checkpoints.final)
    changed = {
        name.split(".")[-2]: torch.linalg.matrix_rank(after[name] - w, atol=1e-5)
        for name, w in before.items()
        if not w.equal(after[name])
    }
    assert changed == {"v_proj": 2, "up_proj": 2}
    divergences = [line["kl"] for line in whole.metrics.read()]
    assert divergences[0] == 0 < divergences[-1]

    stopped = workspace.train(*settings, "results_dir=again", stop=StopAfter(workspace, workspace.reward_calls() + 4))
    assert stopped.checkpoints.steps() == [3]
    assert logged(workspace.train(*settings, "results_dir=again")) == logged(whole)
    exported = workspace.train(f"model.path={whole.checkpoints.final}", "train.steps=0")
    assert load_evaluations(exported.path)["response"].equals(
        load_evaluations(whole.path)["response"][4:].reset_index(drop=True)
    )


def test_lora_modules_that_do_not_exist(workspace):
    assert "lora.modules=['nothing']" in workspace.train("lora={rank:2,modules:[nothing]}").record()["error"]
