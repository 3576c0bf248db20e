"""The logic of the local backend's CUDA paths, on a CPU."""

import copy
import random
import shutil

import pytest
import torch
from gpu_support import plain_varlen_attn, pretend_card, pretend_gpu
from safetensors.torch import load_file
from support import ROOT, StopAt, configure, logged, small_policy
from transformers import AutoConfig, AutoModelForCausalLM

from samrpo.backends import varlen
from samrpo.backends.local import gpu_paths, logprobs, memory
from samrpo.backends.local.checkpointing import checkpointing
from samrpo.backends.local.gpu_paths import speed_up_on_gpu
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.precision import to_bfloat16
from samrpo.backends.local.sampler import BuiltinSampler
from samrpo.backends.local.update import Learner
from samrpo.backends.sampler import Request, run_batch, sample_groups
from samrpo.backends.sampling import Sampling
from samrpo.pretrained import ModelSource
from samrpo.records import Rollout

pytestmark = pytest.mark.slow

FLAGS = VARLEN, WORKING_COPY, COMPILED = "varlen", "working_copy", "compiled"
BUILTIN = "backend.sampler=builtin"
VOCABULARY = 2**10
_rng = random.Random(0)
ROLLOUTS = [
    Rollout([2 + group] * (1 + 3 * group), _rng.choices(range(2, 99), k=length))
    for group, lengths in enumerate([(1, 12), (7, 1), (9, 20), (4, 15)])
    for length in lengths
]
ADVANTAGES = [1.0, -1.0, 0.5, -0.5, 0.7, -0.7, -1.2, 1.2]


@pytest.fixture
def compiles_early(monkeypatch):
    """On a CPU, products in bfloat16 are slow, so the tests' vocabulary is small."""
    monkeypatch.setattr(gpu_paths, "MIN_VOCABULARY_TO_COMPILE", VOCABULARY)


@pytest.fixture
def gpu(compiles_early):
    with pretend_gpu() as room:
        yield room


def policy_for(architecture="qwen2", **settings):
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "vocab_size": VOCABULARY, "initializer_range": 0.1}
    return small_policy(architecture, **sizes | settings).sped_up()


def flags_of(policy):
    return {flag for flag in FLAGS if getattr(policy.paths, flag)}


def learner_for(policy, *overrides):
    settings = "train={prompts_per_step:4,group_size:2,temperature:0.7}", "optim.lr=0.01"
    return Learner(policy, None, configure(*settings, *overrides))


def gradient_of(policy, rollouts=ROLLOUTS):
    return torch.cat([part.flatten() for part in learner_for(policy).gradient(rollouts, ADVANTAGES[: len(rollouts)])])


@pytest.mark.parametrize(
    ("architecture", "settings", "flags"),
    [
        ("qwen2", {}, FLAGS),
        ("llama", {"tie_word_embeddings": False}, FLAGS),
        ("qwen3", {"head_dim": 8, "vocab_size": 300}, [VARLEN, WORKING_COPY]),
        ("mistral", {"sliding_window": 9}, [WORKING_COPY, COMPILED]),
        ("gemma2", {"head_dim": 8}, [WORKING_COPY]),
    ],
)
def test_the_fast_paths_that_a_model_takes_give_float32s_gradient(compiles_early, architecture, settings, flags):
    exact, fast = (policy_for(architecture, **settings) for _ in range(2))
    expected = gradient_of(exact)
    with pretend_gpu():
        fast = speed_up_on_gpu(fast)
        torch.testing.assert_close(fast.model.state_dict(), exact.model.state_dict(), rtol=0, atol=0)
        found = gradient_of(fast)
    assert flags_of(fast) == set(flags)
    assert {weight.dtype for weight in fast.model.parameters()} == {torch.bfloat16}
    assert found.dtype == torch.float32
    assert 0 < (found - expected).norm() / expected.norm() < 0.03


def test_a_real_model_takes_every_fast_path(hub):
    policy = Policy.load(ModelSource("HuggingFaceTB/SmolLM2-135M-Instruct"), torch.device("cpu"))
    with pretend_card(2**33):
        policy = speed_up_on_gpu(policy)
    assert flags_of(policy) == set(FLAGS)


def sees_the_future(*parts, window_size, **options):
    return plain_varlen_attn(*parts, window_size=(-1, 99), **options)


def wrong_in_the_backward_pass(query, *parts, **options):
    return plain_varlen_attn(3 * query - 2 * query.detach(), *parts, **options)


def sees_only_32_keys(*parts, window_size, **options):
    return plain_varlen_attn(*parts, window_size=(31, 0), **options)


def no_kernel(*_, **__):
    raise RuntimeError("no kernel for this")


@pytest.mark.parametrize(
    ("module", "name", "fault", "flag", "reason"),
    [
        (varlen, "varlen_attn", sees_the_future, VARLEN, "differs from float32"),
        (varlen, "varlen_attn", wrong_in_the_backward_pass, VARLEN, "differs from float32"),
        (varlen, "varlen_attn", sees_only_32_keys, VARLEN, "differs from float32"),
        (varlen, "varlen_attn", no_kernel, VARLEN, "no kernel for this"),
        (logprobs, "_compiled_token_logprobs", no_kernel, COMPILED, "no kernel for this"),
        (logprobs, "_compiled_token_logprobs", lambda: lambda logits, *_: logits[:, 0] * torch.nan, COMPILED, "nan"),
    ],
)
def test_a_fast_path_that_disagrees_or_fails_is_turned_off(gpu, monkeypatch, caplog, module, name, fault, flag, reason):
    with monkeypatch.context() as patch:  # Undone after `gpu`, it would put that fixture's kernel back for good.
        patch.setattr(module, name, fault)
        policy = speed_up_on_gpu(policy_for())
    assert flags_of(policy) == set(FLAGS) - {flag}
    assert reason in caplog.text


def test_weights_that_bfloat16_would_spoil_stay_in_float32(gpu):
    policy = policy_for()
    norm = policy.model.model.norm
    norm.weight.data += 1000.3  # The model reads only what rounding would drop.
    norm.register_forward_hook(lambda layer, _, output: output * (layer.weight - 1000.3) / layer.weight)
    policy = speed_up_on_gpu(policy)
    assert flags_of(policy) == {VARLEN, COMPILED}


def test_the_log_softmax_compiles_once_for_every_size(gpu):
    policy = speed_up_on_gpu(policy_for())
    frames = torch._dynamo.utils.counters["frames"]["total"]
    learner = learner_for(policy, "train.mini_batch=2", "backend.micro_batch_tokens=1")
    learner.update(ROLLOUTS, ADVANTAGES)
    learner.check_finite(ROLLOUTS[0])
    assert torch._dynamo.utils.counters["frames"]["total"] == frames > 0


def test_steps_too_small_for_bfloat16_add_up_and_reach_the_working_copy(gpu):
    policy = speed_up_on_gpu(policy_for(vocab_size=300))
    learner, norm = learner_for(policy, "optim.lr=0.0005"), policy.model.model.norm.weight
    for _ in range(10):
        learner.update(ROLLOUTS, ADVANTAGES)
    assert (norm != 1).any()
    for working, master in zip(policy.model.parameters(), learner.masters.tensors, strict=True):
        assert working.equal(to_bfloat16(master))


def test_rounding_keeps_an_update_far_below_bfloat16s_spacing_and_is_the_same_each_time():
    generator = torch.Generator().manual_seed(0)
    weight = (0.1 * torch.randn(2000, 3000, generator=generator)).bfloat16().float()
    change = 2e-6 * torch.randn(weight.shape, generator=generator)

    def kept(rounded):
        return float(((rounded.float() - weight) * change).sum() / change.square().sum())

    assert kept((weight + change).bfloat16()) < 0.05
    assert kept(to_bfloat16(weight + change)) == pytest.approx(1, abs=0.02)
    assert to_bfloat16(weight + change).equal(to_bfloat16(weight + change))
    assert to_bfloat16(weight).equal(weight.bfloat16())
    unusual = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0])
    torch.testing.assert_close(to_bfloat16(unusual), unusual.bfloat16(), equal_nan=True)


def test_an_optimiser_allocated_ahead_takes_the_same_steps():
    lazy, ahead = (learner_for(policy_for(vocab_size=300)) for _ in range(2))
    ahead.allocate_optimizer()
    for learner in (lazy, ahead, lazy, ahead):
        learner.update(ROLLOUTS, ADVANTAGES)
    torch.testing.assert_close(
        ahead.optimizer.state_dict()["state"], lazy.optimizer.state_dict()["state"], rtol=0, atol=0
    )
    torch.testing.assert_close(ahead.model.state_dict(), lazy.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("settings", [[], ["lora.rank=2", "backend.gradient_checkpointing=true"]])
def test_a_run_saves_float32_and_resumes_exactly(workspace, gpu, settings):
    settings = BUILTIN, "loss.kl=0.1", "train.mini_batch=1", *settings
    whole = workspace.train(*settings)
    assert whole.status() == "complete", whole.record()["error"]
    assert not [warning for warning in whole.record().get("warnings", []) if "does without" in warning]
    weights = load_file(whole.checkpoints.final / "model.safetensors")
    assert {weight.dtype for weight in weights.values()} == {torch.float32}
    trained = weights["model.layers.0.mlp.up_proj.weight"]
    assert not trained.equal(trained.bfloat16().float())

    again = *settings, "results_dir=again"
    assert workspace.train(*again, stop=StopAt(workspace.plan(*again).folder, 3)).checkpoints.steps() == [3]
    assert logged(workspace.train(*again)) == logged(whole)


@pytest.mark.parametrize("settings", [[], ["lora.rank=2"]])
def test_the_reference_rounds_as_the_policy_does(workspace, gpu, settings):
    first, second = workspace.train(BUILTIN, "loss.kl=0.1", "train.steps=2", *settings).metrics.read()
    assert first["kl"] == 0 < second["kl"]


def test_a_stored_checkpoint_resumes_with_a_working_copy(workspace, gpu):
    shutil.copytree(ROOT / "tests/formats/1", workspace.path, dirs_exist_ok=True)
    stored = "model.path=model", "~task.objectives.letters", "task.objectives.length.options.max_tokens=3"
    _, interrupted = workspace.runs()
    assert workspace.train(BUILTIN, "seed=1", "train.steps=3", *stored) == interrupted
    assert interrupted.status() == "complete"


def test_the_micro_batch_is_as_large_as_free_memory_allows(gpu):
    policy = speed_up_on_gpu(policy_for())
    learner_for(policy)  # It makes the working copy.
    sizes = []
    for gpu[0] in (2**22, 2**23, 2**40):
        sizes.append(memory.micro_batch_tokens(policy))
    assert sizes[-1] == memory.MAX_MICRO_BATCH_TOKENS
    for free, tokens in zip((2**22, 2**23), sizes, strict=False):
        needed = memory._activation_bytes(policy, tokens) + 4 * VOCABULARY * tokens
        assert 0.6 * free < needed < free


def test_gradient_checkpointing_makes_room_for_more(gpu):
    policy, gpu[0] = policy_for(vocab_size=300, intermediate_size=512), 2**24
    before = memory.micro_batch_tokens(policy)
    with checkpointing(policy.model):
        assert memory.micro_batch_tokens(policy) > 2 * before


def test_a_sampling_batch_of_a_3b_model_holds_a_whole_step(gpu):
    sizes = {"hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16, "num_key_value_heads": 2}
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen2", **sizes))
    gpu[0] = 35 * 10**9
    tokens = memory.sample_batch_tokens(model, shortest_row=1200)
    assert 256 * 1200 < tokens < gpu[0] / (2 * 36 * 2 * 128 * 2)


def test_on_a_cpu_the_sizes_are_fixed():
    policy = small_policy()
    assert (memory.micro_batch_tokens(policy), memory.sample_batch_tokens(policy.model, 1)) == (1024, 32768)


def runs_out_of_memory(model, when):
    """`when` takes the tokens that the model is about to read. Returns the list of those that failed."""
    failed = []

    def check(_, ids):
        if when(ids[0].numel()):
            failed.append(ids[0].numel())
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model.get_input_embeddings().register_forward_pre_hook(check)
    return failed


def test_an_update_that_runs_out_of_memory_starts_its_mini_batch_again_smaller():
    """In the second mini-batch, when the first has changed the weights and part of a gradient has added up."""
    roomy, tight = (
        learner_for(policy_for(vocab_size=300), "train.mini_batch=2", "backend.micro_batch_tokens=40") for _ in range(2)
    )
    weight = tight.model.model.norm.weight
    failed = runs_out_of_memory(tight.model, lambda _: tight.optimizer.state and weight.grad is not None and not failed)
    found, expected = tight.update(ROLLOUTS, ADVANTAGES), roomy.update(ROLLOUTS, ADVANTAGES)
    assert len(failed) == 1 > tight.backoff.fraction
    assert found == pytest.approx(expected, rel=1e-4, nan_ok=True)
    assert found["share/clipped"] > 0

    for _ in range(5):
        tight.update(ROLLOUTS, ADVANTAGES)
    assert tight.backoff.fraction == 1


def test_only_a_rollout_that_does_not_fit_alone_is_checkpointed(monkeypatch):
    tight, checkpointed = policy_for(vocab_size=300), []
    expected = gradient_of(copy.deepcopy(tight))
    monkeypatch.setattr(memory, "gpu_memory", lambda device: memory.GpuMemory(2**30, 2**30))

    def does_not_fit(tokens):
        checkpointed.append("forward" in vars(tight.model.model.layers[0]))
        return tokens > 20 and not checkpointed[-1]

    runs_out_of_memory(tight.model, does_not_fit)
    found = learner_for(tight, "backend.micro_batch_tokens=40").gradient(ROLLOUTS, ADVANTAGES)
    torch.testing.assert_close(torch.cat([part.flatten() for part in found]), expected)
    assert set(checkpointed[-4:]) == {False, True}


def test_a_run_that_cannot_fit_says_what_to_change(workspace, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(Learner, "_logprobs", too_large)
    assert "smaller batches cannot help. You can train adapters with lora.rank" in workspace.train().record()["error"]


def test_sampling_that_runs_out_of_memory_gives_the_same_rollouts_once_each():
    policy, tries, calls = small_policy().sped_up(), [], []
    policy.model.generation_config.eos_token_id = list(range(1, 260, 5))
    prompts, sampling = [[5, 6, 7], [8], [9, 10]], Sampling(4, 9, 1.0)
    expected = sample_groups(BuiltinSampler(policy, 1000).open, prompts, range(3), sampling)
    failed = runs_out_of_memory(policy.model, lambda _: calls.append(0) or len(calls) == 5)

    async def play(sampler, row):
        rollout = await sampler(Request(row, prompts[row // 4], 9, row // 4, row % 4))
        tries.append(len(failed))
        return rollout

    assert run_batch(BuiltinSampler(policy, 1000).open(sampling), play, 12) == [r for group in expected for r in group]
    assert (len(tries), set(tries)) == (12, {0, 1})

    runs_out_of_memory(policy.model, lambda _: True)
    with pytest.raises(torch.OutOfMemoryError):
        sample_groups(BuiltinSampler(policy, 20).open, prompts, range(3), sampling)
