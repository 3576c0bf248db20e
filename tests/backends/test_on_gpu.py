"""The CUDA kernels, vLLM and verl on a real GPU. Each test skips without one, in CI too."""

import pytest
import torch
from gpu_support import plain_varlen_attn
from support import configure, save_small_model, small_policy, wait_until, workspace_in
from verl_support import LOOPBACK_ONLY, require_namespace, require_verl

from samrpo.analysis import load_metrics
from samrpo.backends import varlen
from samrpo.backends.local import memory
from samrpo.backends.local.fast_paths import speed_up
from samrpo.backends.local.gpu_paths import speed_up_on_gpu
from samrpo.backends.local.logprobs import COMPILED, VARLEN
from samrpo.backends.local.precision import WORKING_COPY
from samrpo.backends.local.update import Learner
from samrpo.backends.verl import attention
from samrpo.records import Rollout

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CUDA = torch.device("cuda")
SIZES = {"hidden_size": 256, "num_attention_heads": 4, "initializer_range": 0.05}
LEARNING = (
    "+task.objectives.lower_case.reward=my_rewards.lower_case",
    "task.objectives.letters.weight=0.2",
    "train={steps:12,prompts_per_step:4,mini_batch:2,group_size:8,max_response_tokens:12,save_every:99}",
    "optim.lr=0.003",
    "backend.rollout_memory=0.3",
)


@pytest.mark.parametrize("window", [None, 5])
def test_flash_attention_computes_what_stands_in_for_it_on_a_cpu(monkeypatch, window):
    parts = [torch.randn(tokens, heads, 64) for tokens, heads in ((12, 4), (30, 2), (30, 2))]

    def on(device):
        own = [part.to(device).requires_grad_() for part in parts]
        segments = (varlen.Segments.of(lengths, device) for lengths in ([7, 1, 4], [7, 9, 14]))
        output = varlen.flash_attention(own, *segments, 0.1, window).float()
        return [tensor.cpu() for tensor in (output, *torch.autograd.grad(output.square().sum(), own))]

    found = on(CUDA)
    assert attention._flash_attention_works(CUDA, 64)
    monkeypatch.setattr(varlen, "varlen_attn", plain_varlen_attn)
    torch.testing.assert_close(found, on(torch.device("cpu")), rtol=0.05, atol=0.05)


def test_every_fast_path_is_taken_and_a_full_gpu_gives_the_same_gradient():
    policy = small_policy(vocab_size=2**15, **SIZES)
    speed_up(policy.model.to(CUDA))
    speed_up_on_gpu(policy)
    assert all(getattr(policy.model, mark) for mark in (VARLEN, WORKING_COPY, COMPILED))
    rollouts = [Rollout([2 + row // 8] * 20, torch.randint(2, 999, (200,)).tolist()) for row in range(64)]
    learner, advantages = Learner(policy.model, None, configure("backend.micro_batch_tokens=16384")), [1.0, -1.0] * 32
    expected = torch.cat([part.flatten() for part in learner.gradient(rollouts, advantages)])

    taken = torch.empty(memory.gpu_memory(CUDA).free - 2**29, dtype=torch.uint8, device=CUDA)
    found = torch.cat([part.flatten() for part in learner.gradient(rollouts, advantages)])
    del taken
    torch.cuda.empty_cache()
    assert learner.micro_batch_tokens < 16384
    assert (found - expected).norm() < 0.05 * expected.norm()


@pytest.fixture
def user(tmp_path):
    require_namespace()
    with workspace_in(tmp_path, save_small_model(tmp_path / "model", **SIZES)) as workspace:
        yield workspace


def assert_it_learned(run):
    assert [warning for warning in run.record().get("warnings", []) if "slower" in warning or "vLLM" in warning] == []
    rewards = load_metrics(run.path)["reward/lower_case"]
    assert rewards[-3:].mean() > rewards[:3].mean() + 0.2


@pytest.mark.parametrize("settings", ["backend.sampler=auto", "backend=verl"])
def test_a_run_learns_is_stopped_and_resumes(user, settings):
    if "verl" in settings:
        require_verl()
    (pause := user.path / "wait-at-4").touch()
    launch = user.start(*LEARNING, settings, prefix=LOOPBACK_ONLY)
    wait_until(lambda: user.reward_calls() == 4 or launch.poll() is not None, seconds=900)
    launch.terminate()
    (run,) = user.runs()
    wait_until(lambda: "stopping at the next point" in run.log_file.read_text() or launch.poll() is not None)
    pause.unlink()
    output = launch.communicate(timeout=300)[0]
    assert run.checkpoints.steps() == [3], output
    status, output = user.launch(*LEARNING, settings, prefix=LOOPBACK_ONLY)
    assert status == 0, output
    assert_it_learned(run)


@pytest.mark.parametrize(
    "settings",
    [
        "backend.sampler=builtin loss.kl=0.1",
        "backend.sampler=vllm lora.rank=4",
        "backend=verl backend.offload=true",
        "backend=verl method=ppo",
    ],
)
def test_two_steps(user, settings):
    if "verl" in settings:
        require_verl()
    status, output = user.launch(*LEARNING, "train.steps=2", *settings.split(), prefix=LOOPBACK_ONLY)
    assert status == 0, output
    assert (load_metrics("outputs")["grad_norm"] > 0).all()
