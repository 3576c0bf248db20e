"""An experiment file on verl and the real vLLM, with a second vLLM as its judge. The models are small and random."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support import save_small_model, small_policy, workspace_in
from verl_support import LOOPBACK_ONLY, logged_batches, on_cpu, require_namespace, require_verl, with_vllm

from samrpo import Objective, compute_advantages
from samrpo.analysis import load_metrics, load_samples
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.update import Learner
from samrpo.backends.tiny import make_tokenizer
from samrpo.config import Config
from samrpo.pretrained import ModelSource

pytestmark = pytest.mark.slow

EXPERIMENT = """
method: dr_grpo
backend: verl
model: {path: model, chat_template_kwargs: {mark: "?"}}
data:
  train: [{path: train.jsonl, weight: 1}, {path: held.jsonl, columns: {prompt: answer}, weight: 1}]
task:
  objectives:
    letters: {reward: my_rewards.letters}
    cases: {reward: cases.cases, parts: [lower, upper]}
    kind:
      reward: judge
      only: [held]
      options:
        url: http://127.0.0.1:8000/v1
        model: judge
        api_key_env: JUDGE_KEY
        criterion: It is kind.
        request: {temperature: 1, allowed_token_ids: WORDS, stop: ["yes", "no"], include_stop_str_in_output: true}
train: {steps: 4, prompts_per_step: 4, mini_batch: 2, group_size: 4, max_response_tokens: 12, stop: STOPS}
loss: {type: cispo, entropy: 0.05, mask_truncated: true, importance_cap: 2}
optim: {lr: 0.01, schedule: linear, warmup_steps: 1}
train.keep_optimizer: true
log: {samples_every: 1, sample_groups: 9}
verl.actor_rollout_ref.actor.fsdp_config.mixed_precision: {param_dtype: fp32}
verl.actor_rollout_ref.rollout.dtype: float32
"""
CASES = """
def cases(completions, **_):
    counts = [{"lower": sum(map(str.islower, text)), "upper": sum(map(str.isupper, text))} for text in completions]
    return [{key: min(count / 4, 1) for key, count in own.items() if count or key == "upper"} for own in counts]
"""
STOPS = list("abcdefghijklmnopqrst")
# A forked engine need not import vLLM again. OpenMP's threads do not survive a fork.
WITH_JUDGE = """
VLLM_WORKER_MULTIPROC_METHOD=fork OMP_NUM_THREADS=1 \\
    "$0" -m vllm.entrypoints.openai.api_server --model judge --host 127.0.0.1 --port 8000 \\
    --api-key "$JUDGE_KEY" --dtype float32 --max-model-len 2048 --distributed-executor-backend uni > judge.txt 2>&1 &
until grep -q "startup complete" judge.txt; do kill -0 $! || exit 9; sleep 1; done
"$@"; status=$?
kill $!; wait; exit $status
"""


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    require_verl()
    require_namespace()
    folder = tmp_path_factory.mktemp("experiment")
    model = save_small_model(folder / "model")
    (model / "chat_template.jinja").write_text("{{ messages[-1].content }}{{ mark }}")
    judge = small_policy(vocab_size=300)
    judge.tokenizer.add_tokens(["yes", "no"])
    judge.tokenizer.chat_template = "{{ messages[-1].content }}"
    words = judge.tokenizer.convert_tokens_to_ids(["yes", "no"])
    judge.model.lm_head.weight.data[words] = 0  # Equally likely, so that both come up in every run.
    judge.save(folder / "judge")
    (folder / "mine.yaml").write_text(EXPERIMENT.replace("STOPS", json.dumps(STOPS)).replace("WORDS", str(words)))
    (folder / "cases.py").write_text(CASES)
    with workspace_in(folder, model) as workspace:
        workspace.overrides, notes = ["mine.yaml"], folder / "notes"
        server = ["env", "JUDGE_KEY=for-the-judge", "sh", "-c", WITH_JUDGE, sys.executable]
        status, output = workspace.launch(prefix=[*LOOPBACK_ONLY, *on_cpu(notes), *with_vllm(), *server])
        logs = [*folder.glob("judge.txt"), *folder.glob("outputs/runs/*/log.txt")]
        assert status == 0, output + "".join(log.read_text() for log in logs)
        (run,) = workspace.runs()
        yield SimpleNamespace(run=run, model=model, samples=load_samples(run.path))


def test_the_judge_gives_verdicts_on_its_own_source(story):
    metrics, is_held = load_metrics(story.run.path), ~story.samples["prompt"].str.contains("+", regex=False)
    assert story.samples["reward/kind"].notna().equals(is_held)
    assert set(story.samples["reward/kind"].dropna()) == {0, 1}
    assert (metrics["judge/kind/prompt_tokens"] > metrics["judge/kind/completion_tokens"]).all()
    assert (set(metrics["source/held/share"]), story.run.record()["first_prompt"]) == ({0.5}, "0+0?")


def test_parts_are_stored_logged_and_trained_on(story):
    parts = ["reward/cases/lower", "reward/cases/upper"]
    upper = story.samples["response"].map(lambda text: min(sum(map(str.isupper, text)) / 4, 1))
    assert story.samples[parts[1]].tolist() == upper.tolist()
    assert 0 < story.samples[parts[0]].isna().mean() < 1
    assert story.samples["reward/cases"].tolist() == pytest.approx(story.samples[parts].mean(axis=1).tolist())

    others = [one for one in Config.model_validate(story.run.record()["config"]).objectives if one.name != "cases"]
    objectives = [Objective("cases", parts=["lower", "upper"]), *others]
    columns = [f"reward/{column}" for objective in objectives for column in objective.columns]
    for (_, batch), logged in zip(story.samples.groupby("step"), story.run.metrics.read(), strict=True):
        expected = compute_advantages(batch[columns].to_numpy(), batch["group"], objectives, "dr_grpo")
        assert batch["advantage"].tolist() == pytest.approx(expected.advantages)
        assert (logged[parts[1]], logged["weight/cases/upper"]) == pytest.approx((batch[parts[1]].mean(), 1))


def test_the_final_checkpoint_keeps_the_optimiser_if_asked(story):
    assert list(story.run.checkpoints.final.glob("shards/optim*"))


def test_vllm_stops_at_the_first_stop_string(story):
    think = make_tokenizer().convert_tokens_to_ids("<think>")  # The text may be cut inside this mark.
    without_thinking = story.samples[[think not in ids for ids in story.samples["response_ids"]]]
    assert len(without_thinking) > len(story.samples) / 2
    for row in without_thinking.itertuples():
        *earlier, last = (make_tokenizer().decode([token]) for token in row.response_ids)
        assert not set("".join(earlier)) & set(STOPS) and not set(row.response) & set(STOPS)
        assert row.truncated == (row.tokens == 12 and not set(last) & set(STOPS))
    assert 0 < story.samples["truncated"].mean() < 1


def test_the_local_backend_takes_the_same_steps(story):
    config, lrs = Config.model_validate(story.run.record()["config"]), [0, 0.01, 0.02 / 3, 0.01 / 3]
    assert load_metrics(story.run.path)["lr"].tolist() == pytest.approx(lrs)
    # In float32, vLLM's probabilities are the trainer's, so every importance weight is 1.
    config = config.model_copy(update={"loss": config.loss.model_copy(update={"importance_cap": None})})
    learner = Learner(Policy.load(ModelSource(str(story.model)), torch.device("cpu")), None, config)
    truncated = story.samples.groupby("step")["truncated"].agg(list)
    for step, (rollouts, advantages, logged) in enumerate(logged_batches(story.run, config, story.model)):
        learner.set_lr(lrs[step])
        masked = [replace(one, masked=flag) for one, flag in zip(rollouts, truncated[step + 1], strict=True)]
        metrics = learner.update(masked, advantages)
        assert [logged["loss"], logged["grad_norm"]] == pytest.approx(
            [metrics["loss"], metrics["grad_norm"]], rel=5e-3, abs=1e-5
        )
        assert logged["verl/rollout_corr/rollout_is_mean"] == pytest.approx(1, abs=1e-3)
        assert 4 < logged["entropy"] < 6  # Near that of 260 equally likely tokens, which is 5.6.
