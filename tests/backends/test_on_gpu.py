"""The local backend on the GPU if there is one. Otherwise the same tests run on a simulated one, with the CPU's vLLM.

verl's stories for a GPU are verl_backend/test_vllm.py and verl_backend/test_ppo.py.
"""

import shutil
from contextlib import contextmanager, nullcontext

import pytest
import torch
from gpu_support import pretend_gpu
from support import configure, save_small_model, small_policy, wait_until, workspace_in
from verl_support import EPISODES, HAS_GPU, WIDE_HEADS, on_this_device, set_up_episodes

from samrpo.analysis import load_evaluations, load_metrics, load_samples
from samrpo.backends import varlen
from samrpo.backends.local import gpu_paths, memory
from samrpo.backends.local.gpu_paths import speed_up_on_gpu
from samrpo.backends.local.update import Learner
from samrpo.backends.verl import attention
from samrpo.records import Rollout

pytestmark = pytest.mark.slow

DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
LEARNING = (
    "+task.objectives.lower_case.reward=my_rewards.lower_case",
    "task.objectives.letters.weight=0.2",
    "train={steps:12,prompts_per_step:4,mini_batch:2,group_size:8,max_response_tokens:12,save_every:99}",
    "optim.lr=0.003",
    "backend.rollout_memory=0.3",
)
TWO_STEPS = *LEARNING, *EPISODES, "train.steps=2", "log.sample_groups=4"


@pytest.fixture
def gpu():
    attention._flash_attention_works.cache_clear()
    with nullcontext() if HAS_GPU else pretend_gpu():
        yield DEVICE


@pytest.fixture
def user(tmp_path):
    with workspace_in(tmp_path, save_small_model(tmp_path / "model", **WIDE_HEADS)) as workspace:
        yield workspace


def attention_by_definition(parts, query_lengths, key_lengths, scale, window):
    """Compute the attention of one query at a time, over the keys that it may see."""
    queries = parts[0].split(query_lengths)
    keys, values = (part.repeat_interleave(2, dim=1).split(key_lengths) for part in parts[1:])
    outputs = []
    for own_queries, own_keys, own_values in zip(queries, keys, values, strict=True):
        for end, query in enumerate(own_queries, start=len(own_keys) - len(own_queries) + 1):
            seen = slice(max(0, end - window) if window else 0, end)
            shares = torch.einsum("hd,thd->ht", query * scale, own_keys[seen]).softmax(-1)
            outputs.append(torch.einsum("ht,thd->hd", shares, own_values[seen]))
    return torch.stack(outputs)


@pytest.mark.parametrize("window", [None, 5])
def test_flash_attention_and_its_gradient_follow_the_definition(gpu, window):
    torch.manual_seed(0)
    lengths = [7, 1, 40], [7, 9, 300]
    parts = [
        torch.randn(tokens, heads, 64, device=gpu).requires_grad_() for tokens, heads in ((48, 4), (316, 2), (316, 2))
    ]
    found = varlen.flash_attention(parts, *(varlen.Segments.of(own, gpu) for own in lengths), 0.1, window).float()
    expected = attention_by_definition(parts, *lengths, 0.1, window)
    torch.testing.assert_close(found, expected, rtol=0.05, atol=0.05)
    for ours, exact in zip(*(torch.autograd.grad(one.square().sum(), parts) for one in (found, expected)), strict=True):
        assert (ours - exact).norm() < 0.02 * exact.norm()
    assert attention._flash_attention_works(gpu, 64)


@contextmanager
def nearly_full(model):
    """Leave too little memory for the model to read the whole batch at once."""

    def refuse_long_batches(_, ids):
        if ids[0].numel() > 150:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    if not HAS_GPU:
        with model.get_input_embeddings().register_forward_pre_hook(refuse_long_batches):
            yield
        return
    taken = torch.empty(memory.gpu_memory(DEVICE).free - 2**29, dtype=torch.uint8, device=DEVICE)
    yield
    del taken
    torch.cuda.empty_cache()


def test_every_fast_path_is_taken_and_a_full_gpu_gives_the_same_gradient(gpu, monkeypatch):
    monkeypatch.setattr(gpu_paths, "MIN_VOCABULARY_TO_COMPILE", 0)
    policy = small_policy(vocab_size=2**15 if HAS_GPU else 1000, **WIDE_HEADS)
    policy.model.to(gpu)
    policy = speed_up_on_gpu(policy.sped_up())
    assert policy.paths.varlen and policy.paths.working_copy and policy.paths.compiled
    length = 200 if HAS_GPU else 2
    rollouts = [Rollout([2 + row // 8] * 20, torch.randint(2, 999, (length,)).tolist()) for row in range(64)]
    learner = Learner(policy, None, configure("backend.micro_batch_tokens=16384"))
    batches = []
    policy.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: batches.append(ids[0].numel()))

    def gradient():
        return torch.cat([part.flatten() for part in learner.gradient(rollouts, [1.0, -1.0] * 32)])

    expected = gradient()
    (whole,) = batches
    with nearly_full(policy.model):
        found = gradient()
    assert batches[-1] < whole
    assert (found - expected).norm() < 0.05 * expected.norm()


def assert_nothing_fell_back(run):
    assert [warning for warning in run.record().get("warnings", []) if "slower" in warning or "vLLM" in warning] == []


def test_a_run_on_vllm_learns_is_stopped_resumes_and_is_evaluated_again(user):
    settings = *LEARNING, "backend.sampler=vllm", "eval.samples=16"
    prefix = on_this_device(user.path / "notes")
    pause = user.path / "wait-at-9"  # In step 8.
    pause.touch()
    launch = user.start(*settings, prefix=prefix)
    wait_until(lambda: user.reward_calls() == 9 or launch.poll() is not None, seconds=900)
    launch.terminate()
    (run,) = user.runs()
    wait_until(lambda: "stopping at the next point" in run.log_file.read_text() or launch.poll() is not None)
    pause.unlink()
    output = launch.communicate(timeout=300)[0]
    assert run.checkpoints.steps() == [8], output

    shutil.rmtree(run.path / "eval")
    status, output = user.launch(*settings, prefix=prefix)
    assert status == 0, output
    assert_nothing_fell_back(run)
    held_out = load_evaluations(run.path).groupby("step")["reward/lower_case"].agg(["mean", "size"])
    assert held_out["size"].to_dict() == {0: 32, 12: 32}
    assert held_out["mean"][12] > held_out["mean"][0] + 0.2
    rewards = load_metrics(run.path).set_index("step")["reward/lower_case"]
    assert rewards[9] > rewards[1] + 0.2  # The checkpoint's weights came back after the starting ones.


def assert_two_steps_were_taken_on_episodes(run):
    assert run.status() == "complete", run.explain()
    assert_nothing_fell_back(run)
    metrics = load_metrics(run.path)
    assert (metrics["grad_norm"] > 0).tolist() == [True, True]
    assert (metrics["sampler_gap"] < 1e-3).all()
    assert set(load_samples(run.path)["sampled"].map(all)) == {True, False}  # One turn, and several.


def test_two_steps_of_lora_on_vllm(user):
    set_up_episodes(user, user.path / "model")
    settings = *TWO_STEPS, "backend.sampler=vllm", "lora.rank=4"
    status, output = user.launch(*settings, prefix=on_this_device(user.path / "notes"))
    assert status == 0, output
    assert_two_steps_were_taken_on_episodes(*user.runs())


def test_two_steps_with_a_kl_term_on_the_built_in_sampler(gpu, user):
    set_up_episodes(user, user.path / "model")
    assert_two_steps_were_taken_on_episodes(user.train(*TWO_STEPS, "backend.sampler=builtin", "loss.kl=0.1"))
