"""Packed attention and fused log-probabilities, against each rollout alone under eager attention. No Ray here."""

import copy
import re

import pytest
import torch
from families import FAMILIES, save_family
from gpu_support import plain_varlen_attn
from support import configure, save_small_model, small_policy
from verl_support import require_verl

from samrpo.backends import varlen
from samrpo.backends.verl import attention

pytestmark = pytest.mark.slow

LENGTHS = 13, 2, 1, 8
SETTINGS = {
    "gemma3_text": {"head_dim": 8, "sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "llama": {},
    "mistral": {"sliding_window": 4},
    "mixtral": {"num_local_experts": 2, "sliding_window": 4},
    "olmo2": {},
    "phi3": {"sliding_window": 4},
    "qwen2": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": {"head_dim": 8},
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "smollm3": {"no_rope_layer_interval": 2},
}


@pytest.fixture(autouse=True)
def fresh_check():
    require_verl()
    attention._flash_attention_works.cache_clear()


def test_every_fast_architecture_is_tested():
    from samrpo.backends.verl.settings import FAST_ARCHITECTURES

    assert SETTINGS.keys() == FAST_ARCHITECTURES


@pytest.mark.parametrize("architecture", SETTINGS)
def test_log_probabilities_and_their_gradient(architecture):
    from verl.models.transformers.dense_common import forward_with_torch_backend

    plain = small_policy(architecture, hidden_size=32, num_attention_heads=4, **SETTINGS[architecture]).model
    packed, ids = copy.deepcopy(plain), torch.randint(2, 99, (sum(LENGTHS),))
    plain.set_attn_implementation("eager")
    packed.set_attn_implementation(attention.NAME)
    positions = torch.cat([torch.arange(length) for length in LENGTHS])

    logits = torch.cat([plain(own[None]).logits[0] for own in ids.split(LENGTHS)])
    expected = (logits / 0.7).log_softmax(-1).gather(1, ids.roll(-1)[:, None])[:, 0]
    inputs = {"input_ids": ids[None], "position_ids": positions[None], "use_cache": False}
    found = forward_with_torch_backend(packed, **inputs, temperature=0.7, return_dict=True).log_probs[0]
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    gradients = (torch.autograd.grad(v.sum(), m.parameters()) for v, m in ((found, packed), (expected, plain)))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-3)


def ignores_the_window(*parts, window_size, **options):
    return plain_varlen_attn(*parts, window_size=(-1, 0), **options)


def sees_only(keys):
    def kernel(*parts, window_size, **options):
        left, right = window_size
        return plain_varlen_attn(*parts, window_size=(left if 0 <= left < keys else keys - 1, right), **options)

    return kernel


@pytest.mark.parametrize(
    ("kernel", "is_used"),
    [
        (plain_varlen_attn, True),
        (ignores_the_window, False),
        (sees_only(32), False),
        (sees_only(256), False),
        (None, False),
    ],
)
@pytest.mark.parametrize(
    "positions", [[[0, 1, 2, 3, 4, 0, 0, 1]], [[0, 1, 2, 3], [0, 1, 0, 0]]], ids=["packed", "padded"]
)
def test_bfloat16_goes_through_flash_attention_if_that_agrees(monkeypatch, kernel, is_used, positions):
    if kernel:  # The real one has no kernel for a CPU.
        monkeypatch.setattr(varlen, "varlen_attn", kernel)
    positions = torch.tensor(positions)
    parts = [torch.randn(len(positions), heads, positions.shape[1], 8).bfloat16() for heads in (4, 2, 2)]
    found, expected = (
        attention.packed_attention(None, *(part.to(dtype) for part in parts), None, positions, 0.2, sliding_window=3)[0]
        for dtype in (torch.bfloat16, torch.float32)
    )
    assert attention._flash_attention_works(torch.device("cpu"), 8) == is_used
    torch.testing.assert_close(found.float(), expected, rtol=0, atol=0.03)


@pytest.mark.parametrize(
    ("settings", "override", "expected"),
    [
        ({}, "seed=0", (attention.NAME, True)),
        ({}, "verl.actor_rollout_ref.actor.calculate_sum_pi_squared=true", (attention.NAME, False)),
        ({"architecture": "gemma3_text", "final_logit_softcapping": 30.0}, "seed=0", (attention.NAME, False)),
        ({"architecture": "granite"}, "seed=0", ("sdpa", False)),
    ],
)
def test_which_models_get_packed_attention_and_fused_log_probabilities(tmp_path, settings, override, expected):
    from samrpo.backends.verl.settings import verl_settings

    config, folder = configure("backend=verl", override), save_small_model(tmp_path, **settings)
    model = verl_settings(config, folder, 10, None, 0).actor_rollout_ref.model
    assert (model.override_config.attn_implementation, model.use_fused_kernels) == expected


@pytest.mark.parametrize("family", [name for name, (kind, _) in FAMILIES.items() if not kind.startswith("Encoder")])
def test_only_models_of_attention_alone_have_their_rollouts_packed(tmp_path, family):
    from samrpo.backends.verl.settings import verl_settings

    save_family(family, tmp_path)
    model = verl_settings(configure("backend=verl"), tmp_path, 10, None, 0).actor_rollout_ref.model
    assert model.use_remove_padding == (re.search("recurrent|hybrid", FAMILIES[family][0].lower()) is None)
