"""What the local backend holds on a GPU, counted on a simulated one, beside the estimate that planning makes."""

import os

import pytest
import torch
from gpu_support import pretend_card
from support import small_policy

from samrpo.backends.footprint import CONTEXT_BYTES, GIB, GPU_SHARE, Shape, footprint
from samrpo.backends.local import memory, precision
from samrpo.backends.local.engine import open_local
from samrpo.backends.sampler import sample_groups
from samrpo.backends.sampling import Sampling
from samrpo.errors import UserError
from samrpo.records import Rollout
from samrpo.training import trainer

pytestmark = pytest.mark.slow

SCALE = 16**2 * 4
"""Qwen2.5-7B with every width cut to a sixteenth, and a quarter of the layers, has this many times fewer bytes."""
WIDTHS = {"hidden_size": 224, "intermediate_size": 1184, "num_attention_heads": 7, "num_key_value_heads": 1}
SHORT = "backend.sampler=builtin", "train.max_response_tokens=64"


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    sizes = {"num_hidden_layers": 7, "vocab_size": 2376, "tie_word_embeddings": False, "initializer_range": 0.02}
    policy = small_policy(**WIDTHS | sizes)
    assert policy.model.num_parameters() == pytest.approx(7.6e9 / SCALE, rel=0.03)
    policy.model.bfloat16()
    policy.save(folder := tmp_path_factory.mktemp("7b"))
    return folder


@pytest.fixture(autouse=True)
def pieces_to_scale(monkeypatch):
    monkeypatch.setattr(memory, "PROBE_TOKENS", memory.PROBE_TOKENS // 16)
    monkeypatch.setattr(precision, "ROUNDED_AT_ONCE", precision.ROUNDED_AT_ONCE // SCALE)
    precision._noise.cache_clear()
    yield
    precision._noise.cache_clear()


def context_of(workspace, *settings):
    """What the trainer would be given for this run."""
    given = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "open_engine", lambda run: given.append(run) or 1 / 0)
        workspace.train(*SHORT, *settings)
    return given[0]


def test_a_7b_model_evaluates_in_the_estimated_room_and_trains_with_lora_on_a_24_gb_card(workspace):
    evaluation = context_of(workspace, "train.steps=0")
    least = footprint(evaluation.config, Shape.read(evaluation.model)).least - CONTEXT_BYTES
    assert least < 17 * GIB / SCALE
    with pretend_card(1.05 * least), open_local(evaluation) as engine:
        assert sample_groups(engine.sampler, [[3, 4]], [0], Sampling(1, 2, 1.0))

    run = context_of(workspace, "lora.rank=2", "loss.kl=0.1", "train={prompts_per_step:1,group_size:2}")
    with pretend_card((22 * GIB - CONTEXT_BYTES) / SCALE), open_local(run) as engine:
        assert engine.update([Rollout([3], [4] * 64), Rollout([3], [5] * 64)], [1.0, -1.0])["grad_norm"] > 0


def test_a_run_with_no_room_for_its_gradients_stops_before_it_samples(workspace):
    run = context_of(workspace)
    weights_and_optimizer = 14 * Shape.read(run.model).parameters
    with pretend_card(1.15 * weights_and_optimizer) as card, pytest.raises(UserError, match="train adapters"):
        open_local(run).__enter__()
    assert card.peak > weights_and_optimizer


@pytest.mark.parametrize("settings", [[], ["lora.rank=2"]])
def test_the_estimate_is_near_what_an_update_holds(workspace, settings):
    run = context_of(workspace, "backend.micro_batch_tokens=256", "train={prompts_per_step:1,group_size:4}", *settings)
    with pretend_card(GIB) as card, open_local(run) as engine:
        card.peak = 0
        engine.update([Rollout([3], [4 + row % 8] * 63) for row in range(8)], [1.0, -1.0] * 4)
    estimate = footprint(run.config, Shape.read(run.model)).full_speed - CONTEXT_BYTES
    assert estimate == pytest.approx(card.peak, rel=0.15)


def test_runs_that_share_a_gpu_each_see_their_own_share(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (60 * GIB, 80 * GIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 10 * GIB)
    assert memory.gpu_memory(torch.device("cuda")) == (60 * GIB, 80 * GIB)
    monkeypatch.setenv(GPU_SHARE, "0.5")
    assert memory.gpu_memory(torch.device("cuda")) == (30 * GIB - CONTEXT_BYTES, 40 * GIB)


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ({}, "expandable_segments:True"),
        ({"PYTORCH_ALLOC_CONF": "max_split_size_mb:64"}, "max_split_size_mb:64,expandable_segments:True"),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments: True"}, "expandable_segments:True"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}, "expandable_segments:False"),
    ],
)
def test_expandable_segments_are_on_unless_refused_and_are_spelled_as_vllm_reads_them(monkeypatch, given, used):
    monkeypatch.setattr(os, "environ", dict(given))
    memory.use_expandable_segments()
    assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == used
