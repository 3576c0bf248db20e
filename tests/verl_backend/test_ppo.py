"""PPO on episodes, with offload. A huge reward overflows the critic's loss in step 4, and the run resumes from step 2.

It runs on the GPU if there is one, and otherwise on two FSDP ranks on the CPU.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from support import save_small_model, workspace_in
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification
from verl_support import (
    EPISODES,
    MODEL_SIZES,
    OVERRIDES,
    RANKS,
    noted,
    on_this_device,
    only_on_cpu,
    require_verl,
    set_up_episodes,
)

from samrpo.analysis import load_metrics, load_samples

pytestmark = pytest.mark.slow

GAMMA, LAM, CRITIC_LR = 0.9, 0.8, 0.003
SETTINGS = (
    *OVERRIDES,
    *EPISODES,
    "method=ppo",
    "+task.objectives.spike={reward:spiking.spike,weight:0.5,high:null}",
    f"resources.gpus={RANKS}",
    "data.eval=[]",
    "train={steps:5,prompts_per_step:2,group_size:4,max_response_tokens:16,save_every:2}",
    "backend.micro_batch_tokens=1",
    "backend.offload=true",
    "backend.rollout_memory=0.3",
    f"backend.tensor_parallel={RANKS}",
    f"verl.algorithm={{gamma:{GAMMA},lam:{LAM}}}",
    f"verl.critic.optim.lr={CRITIC_LR}",
    "verl.critic.fsdp.mixed_precision={param_dtype:fp32}",
    "verl.trainer.critic_warmup=2",
)
SPIKE = """
import pathlib

def spike(completions, trainer_state, **_):
    is_due = pathlib.Path("spike").exists() and trainer_state.global_step == 3
    return [1e25 * row if is_due else len(str(text)) % 3 for row, text in enumerate(completions)]
"""


def steps_noted(folder, samples):
    """For each step, row by row, what reached the two losses at the sampled tokens."""
    advantages = {uid: own for uid, _, own in noted(folder, "loss-*")}
    steps = {}
    for uid, ids, values, returns in noted(folder, "critic-*"):
        step, row = map(int, uid.removesuffix("_0_0").split("-"))
        if step not in samples:
            continue
        sampled = samples[step]["sampled"].iloc[row]
        steps.setdefault(step, {})[row] = SimpleNamespace(
            ids=ids,
            sampled=sampled.tolist(),
            values=np.array(values)[sampled].tolist(),
            returns=np.array(returns)[sampled].tolist(),
            advantages=np.array(advantages[uid])[sampled] if uid in advantages else None,
        )
    return {step: [rows[row] for row in sorted(rows)] for step, rows in sorted(steps.items())}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_small_model(tmp_path_factory.mktemp("model"), **MODEL_SIZES)


@pytest.fixture(scope="module")
def story(tmp_path_factory, model):
    require_verl()
    with workspace_in(tmp_path_factory.mktemp("ppo"), model) as workspace:
        first, second = workspace.path / "first", workspace.path / "second"
        set_up_episodes(workspace, model)
        (workspace.path / "spiking.py").write_text(SPIKE)
        (workspace.path / "spike").touch()
        failed = workspace.launch(*SETTINGS, prefix=on_this_device(first, needs_vllm=False))
        (run,) = workspace.runs()
        assert run.checkpoints.steps() == [2], failed[1] + run.log_file.read_text()
        logged_before, first_settings = run.metrics.read(), OmegaConf.load(run.path / "verl.yaml")

        (workspace.path / "spike").unlink()
        status, output = workspace.launch(*SETTINGS, prefix=on_this_device(second, needs_vllm=False))
        assert status == 0, output + run.log_file.read_text()
        yield SimpleNamespace(**locals(), config=workspace.plan(*SETTINGS).config)


@pytest.fixture(scope="module")
def steps(story):
    samples = dict(list(load_samples(story.run.path).groupby("step")))
    found = steps_noted(story.first, {step: samples[step] for step in (1, 2)}) | steps_noted(story.second, samples)
    assert {all(row.sampled) for rows in found.values() for row in rows} == {True, False}  # One turn, and several.
    assert {step: len(rows) for step, rows in found.items()} == dict.fromkeys(range(1, 6), 8)
    return found


def test_a_critic_that_diverges_stops_the_run(story):
    status, output = story.failed
    assert status == 1
    assert "non-finite loss or gradient of the critic" in output
    assert [line["step"] for line in story.logged_before] == [1, 2, 3]


def plain_gae(reward, values):
    advantages, advantage, next_value = [], 0.0, 0.0
    for value in reversed(values):
        advantage = reward + GAMMA * next_value - value + GAMMA * LAM * advantage
        advantages.insert(0, advantage)
        reward, next_value = 0.0, value
    return advantages


@only_on_cpu
def test_advantages_are_gae_of_the_weighted_sum_and_the_critics_values(story, steps):
    """The tokens between turns are neither discounted over nor whitened."""
    samples = load_samples(story.run.path)
    samples["total"] = sum(o.weight * samples[f"reward/{o.name}"] for o in story.config.objectives)
    for step, rows in steps.items():
        totals = samples.query(f"step == {step}")["total"]
        gae = np.concatenate([plain_gae(total, row.values) for total, row in zip(totals, rows, strict=True)])
        values, returns = np.concatenate([row.values for row in rows]), np.concatenate([row.returns for row in rows])
        np.testing.assert_allclose(returns, gae + values, atol=1e-5)
        if step > 1:
            whitened = (gae - gae.mean()) / gae.std(ddof=1)
            np.testing.assert_allclose(np.concatenate([row.advantages for row in rows]), whitened, atol=1e-5)


@only_on_cpu
def test_the_critic_is_the_starting_model_with_a_seeded_head_and_learns_as_a_plain_one_does(story, steps, model):
    """So its values are those before each token, with no dropout and nothing from the rollouts packed beside it."""
    torch.manual_seed(story.first_settings.critic.fsdp.seed)
    critic = AutoModelForTokenClassification.from_pretrained(model, num_labels=1)
    optimiser = torch.optim.AdamW(critic.parameters(), lr=CRITIC_LR, weight_decay=0.01)
    for rows, logged in zip(steps.values(), story.run.metrics.read(), strict=True):
        loss = 0
        for row in rows:
            values = critic(torch.tensor([row.ids])).logits[0, -len(row.sampled) - 1 : -1, 0][row.sampled]
            torch.testing.assert_close(values, torch.tensor(row.values), rtol=0, atol=1e-3)
            loss += (values - torch.tensor(row.returns)).square().mean() / 2 / len(rows)
        optimiser.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(critic.parameters(), 1.0)
        optimiser.step()
        assert [logged["critic/loss"], logged["critic/grad_norm"]] == pytest.approx([loss.item(), norm.item()], 1e-3)


@only_on_cpu
@pytest.mark.parametrize("rank", [0, 1])
def test_the_critics_weights_and_optimiser_change_at_every_step_and_are_restored_exactly(story, rank):
    first, second = (noted(folder, f"before-update-{rank}.jsonl") for folder in (story.first, story.second))
    assert [len(set(digests)) for digests in zip(*first, strict=True)] == [4, 4]
    assert second[0] == first[2]


def test_the_critic_learns_at_every_step_and_the_actor_after_the_warm_up(story):
    metrics = load_metrics(story.run.path)
    assert (metrics["critic/grad_norm"] > 0).tolist() == [True] * 5
    assert metrics["loss"].notna().tolist() == [False, True, True, True, True]


@only_on_cpu
def test_value_metrics_are_logged(story, steps):
    metrics = load_metrics(story.run.path).set_index("step")
    for step, rows in steps.items():
        values, returns = np.concatenate([row.values for row in rows]), np.concatenate([row.returns for row in rows])
        logged = [metrics[f"verl/critic/{name}"][step] for name in ("values/mean", "returns/mean", "vf_explained_var")]
        expected = [values.mean(), returns.mean(), 1 - (returns - values).var() / returns.var()]
        assert logged == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_the_final_model_is_the_trained_policy_alone(story, model):
    final = story.run.checkpoints.final
    assert list(story.run.checkpoints.path.iterdir()) == [final]
    assert [path for path in final.iterdir() if path.is_dir()] == []
    trained, report = AutoModelForCausalLM.from_pretrained(final, output_loading_info=True)
    assert not any(report.values())
    assert not trained.lm_head.weight.equal(AutoModelForCausalLM.from_pretrained(model).lm_head.weight)
