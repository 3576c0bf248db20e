"""The run folders that `GRPOTrainer(..., results_dir=DIR)` writes, with real TRL."""

import json
import random
import shutil
import threading
from argparse import Namespace
from functools import partial
from importlib import import_module, util
from statistics import fmean

import pytest
import torch
from needs import require
from transformers import TrainerCallback

from samrpo.analysis import load_evaluations, load_metrics, load_runs, load_samples
from samrpo.analysis.page import render_page
from samrpo.analysis.report import build_report
from samrpo.analysis.results import load_results
from samrpo.errors import UserError
from samrpo.experiments import cli
from samrpo.runs.folder import find_runs

pytestmark = pytest.mark.slow

LEARNS = {"learning_rate": 0.01, "lr_scheduler_type": "constant"}
SAVES = LEARNS | {"max_steps": 3, "save_strategy": "steps", "save_steps": 1, "shuffle_dataset": False}
"""TRL shuffles a later epoch in another way after a resume."""


@pytest.fixture(scope="module")
def script():
    require(util.find_spec("trl"), "TRL is not installed: make install EXTRAS=dev,trl")
    return import_module("integrations.trl_script")


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


@pytest.fixture
def make(script, small_model, tmp_path, results):
    """Makes a trainer that records its run, from TRL's settings and the trainer's own arguments."""

    def make(settings=None, **arguments):
        arguments = {"results_dir": results, "bounds": script.BOUNDS} | arguments
        return script.make_trainer(small_model, tmp_path / "trl", settings=settings, **arguments)

    return make


class After(TrainerCallback):
    def __init__(self, step, action):
        self.step = step
        self.action = action

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action(control)


def raising(error):
    def action(_):
        raise error

    return action


def stored_files(folder):
    return {file: file.read_bytes() for file in folder.path.rglob("*") if file.is_file()}


def without_times(folder):
    return [{name: value for name, value in line.items() if name != "time/step"} for line in folder.metrics.read()]


def test_seeds_are_averaged_methods_are_compared_and_each_command_answers(script, make, results, tmp_path, capsys):
    def samrpo(*words):
        status = cli.main([str(word) for word in words])
        return status, "".join(capsys.readouterr())

    secrets = {"hub_token": "hunter2", "model_init_kwargs": {"token": "hunter3"}}
    for method in ("gdpo", "sa_mrpo"):
        for seed in (0, 1):
            no_effect = {
                "run_name": f"{method}{seed}",
                "logging_steps": 1 + seed,
                "per_device_eval_batch_size": 8 << seed,
            }
            data = {"train_dataset": script.DATASET.shuffle(seed=seed), "eval_dataset": script.DATASET}
            make(LEARNS | secrets | no_effect | {"seed": seed}, method=method, gamma=0.5, **data).train()
    assert load_runs(results)["label"].tolist() == ["gdpo"] * 2 + ["sa_mrpo gamma=0.5"] * 2
    first, second, *_ = find_runs(results)
    assert not any(b"hunter" in content for content in stored_files(first).values())
    assert first.record()["provenance"]["packages"]["trl"] == script.trl.__version__

    export = tmp_path / "export"
    status, said = samrpo("report", "--results", results, "--where", "trl.learning_rate=0.01", "--export", export)
    assert status == 0
    assert "sa_mrpo gamma=0.5" in said
    assert "is damaged" not in (results / "report/report.html").read_text()
    exported = load_results(export).runs
    assert len(exported) == 4
    assert len({run.setting for run in exported}) == 2
    assert len({run.conditions for run in exported}) == 1
    assert {run.config["backend"]["name"] for run in exported} == {"trl"}

    assert samrpo("status", "--results", results)[1].count("complete  1/1") == 4
    assert "Step 1, group 2" in samrpo("samples", first.path)[1]
    assert "trl.run_name" in samrpo("diff", first.path, second.path)[1]
    out = ("--out", tmp_path / "out")
    for words in (
        ("replay", first.path),
        ("extend", first.path, "train.steps=5"),
        ("eval", first.path),
        ("eval", results),
        ("eval", first.path, "--regrade"),
        ("pick", results, "goal.maximize=correct", *out),
        ("publish", first.path, *out),
        ("run", f"init_from={first.path}", f"results_dir={results}"),
    ):
        status, said = samrpo(*words)
        assert status
        assert f"TRL's trainer made {first.path.name}" in said, words
    status, said = samrpo("run", "--dry-run", f"results_dir={results}")
    assert status == 0
    assert "cannot read" not in said

    first.eval_file(0, 0).unlink()
    assert "step-000000-0.parquet is missing. Restore it.\n" in samrpo("status", "--results", results)[1]


def test_what_changes_a_result_makes_another_setting(script, make, results):
    def brief(completion_ids, **_):
        return [1 / len(ids) for ids in completion_ids]

    changed_in_memory = make()
    with torch.no_grad():
        next(changed_in_memory.model.parameters()).add_(0.1)
    scheduled = make()
    scheduled.add_callback(After(1, lambda *_: scheduled.reward_weights.fill_(2)))
    changes = {
        "0.5 #": scheduled,
        "gamma=0.5 brief.weight=0.3": make({"reward_weights": [1, 0.3]}),
        "trl.learning_rate=0.01": make({"learning_rate": 0.01}),
        "smoothing=0.5": make(smoothing=0.5),
        "data.train=rows[3]": make(train_dataset=script.DATASET.select(range(3))),
        " #": make(rewards=[script.correct, brief]),
        " weights=": changed_in_memory,
    }
    make({"seed": 1, "beta": 0, "reward_weights": [1, 1]}, tau=0.1, gamma=0.5).train()
    make({"seed": 2}).train()
    plain = list(find_runs(results))
    assert load_runs(results)["label"].tolist() == ["sa_mrpo gamma=0.5"] * 2

    for part, trainer in changes.items():
        trainer.train()
        (new,) = set(find_runs(results)) - set(plain)
        own, other = load_runs([new.path, plain[0].path])["label"]
        assert part in own
        assert own != other
        shutil.rmtree(new.path)


def test_a_loop_over_seeds_is_one_setting_although_its_reward_keeps_a_cache(script, make, results):
    cache = {}

    def correct(completion_ids, **_):
        return [cache.setdefault(tuple(ids), sum(ids) % 2) for ids in completion_ids]

    for seed in range(3):
        make({"seed": seed}, rewards=[correct, script.brief]).train()
    assert load_runs(results)["label"].tolist() == ["sa_mrpo gamma=0.5"] * 3


def test_a_rewards_hash_follows_what_it_reads_and_not_the_seed(script):
    from samrpo.integrations.fingerprints import code_digest

    def digest_with(**given):
        arguments = Namespace(**{"seed": 0, "method": "gdpo", "budget": 5} | given)
        held = threading.Lock(), random.Random(arguments.seed)

        def budget_of(settings):
            return settings.budget

        return code_digest(lambda: (held, budget_of(arguments)), "it")

    assert digest_with() == digest_with(seed=1, method="grpo") != digest_with(budget=6)

    def digest_with_dict(**given):
        settings = {"seed": 0, "method": "gdpo", "budget": 5} | given
        return code_digest(lambda: settings["budget"], "it")

    assert digest_with_dict() == digest_with_dict(seed=1, method="grpo") != digest_with_dict(budget=6)
    assert code_digest(partial(script.brief, scale=1), "it") != code_digest(partial(script.brief, scale=2), "it")


@pytest.mark.parametrize(
    ("settings", "batches_of_steps"),
    [
        ({"gradient_accumulation_steps": 2, "steps_per_generation": 1}, [[0, 1], [2, 3], [4, 5]]),
        ({"steps_per_generation": 2}, [[0], [0], [1]]),
        ({"gradient_accumulation_steps": 2, "steps_per_generation": 1, "num_iterations": 3}, [[0], [0, 1], [1]]),
    ],
    ids=str,
)
def test_a_steps_metrics_are_of_the_batches_that_it_trained_on(script, make, results, settings, batches_of_steps):
    sizes = {"per_device_train_batch_size": 4, "max_steps": 3, "logging_steps": 10, "mask_truncated_completions": True}
    trainer = make(sizes | settings)
    batches = []
    calculate = trainer._calculate_rewards

    def noting(*arguments):
        batches.append(arguments[-1])
        return calculate(*arguments)

    trainer._calculate_rewards = noting
    trainer.train()

    trained_on = [[ids for number in numbers for ids in batches[number]] for numbers in batches_of_steps]
    means = [fmean(script.correct(completions)) for completions in trained_on]
    (run,) = load_results(results).runs
    assert run.metrics["reward/correct"].tolist() == run.metrics["saturation/correct"].tolist() == pytest.approx(means)
    assert run.metrics["tokens/mean"].tolist() == [fmean(map(len, completions)) for completions in trained_on]
    assert (run.metrics[["weight/brief", "share/kept", "time/step"]] > 0).all(axis=None)
    assert run.scores.empty


def test_every_held_out_problem_counts_once_and_training_is_unchanged(script, make, results):
    def correct(completion_ids, **_):
        return [random.random() for _ in completion_ids]

    # TRL's batches hold two problems, so it drops one of each set.
    settings = {"max_steps": 3, "eval_strategy": "steps", "eval_steps": 2, "dataloader_drop_last": True}
    settings |= LEARNS | {"num_generations_eval": 2, "per_device_eval_batch_size": 4}
    prompts = {"a": ["1+2", "3+4", "1+2"], "b": ["5+6", "7+8", "9+1", "2+2", "3+3"]}
    held_out = {name: script.Dataset.from_dict({"prompt": own}) for name, own in prompts.items()}
    arguments = {"rewards": [correct, script.brief, script.kinds], "eval_dataset": held_out, **script.WITH_PARTS}
    trainers = []
    for results_dir in (None, results):
        trainers.append(make(settings, results_dir=results_dir, **arguments))
        seen = script.watch_the_loss(trainers[-1])
        trainers[-1].train()
    plain, recorded = trainers
    assert all(map(torch.equal, plain.model.parameters(), recorded.model.parameters()))
    logged = [[line.get("eval_reward", line.get("reward")) for line in one.state.log_history] for one in trainers]
    assert logged[0] == logged[1]
    entropies = [line["entropy"] for line in plain.state.log_history if "entropy" in line]
    assert load_metrics(results)["entropy"].tolist() == entropies

    stored = load_evaluations(results)
    assert stored["step"].unique().tolist() == [0, 2, 3]
    for (_, name), rows in stored.groupby(["step", "benchmark"]):
        assert rows["prompt"].tolist() == [prompt for prompt in prompts[name] for _ in range(2)]
        assert rows["response_ids"].map(tuple).is_unique
    assert stored["reward/brief"].tolist() == script.brief(stored["response_ids"])
    parts = [own.get("a", -1) for own in script.kinds(stored["response_ids"])]
    assert stored["reward/kinds/a"].fillna(-1).tolist() == parts
    from_trl = {tuple(completion) for _, completion, _ in seen}
    assert sum(tuple(ids) in from_trl for ids in stored.query("step == 2")["response_ids"]) == 4 + 8


def test_a_run_that_stops_resumes_in_its_folder_and_a_repeat_loses_nothing(script, make, results, tmp_path):
    def train(*callbacks, resume=None, **settings):
        make(SAVES | settings, eval_dataset=script.DATASET, callbacks=list(callbacks)).train(resume)

    statuses = []
    watch = After(1, lambda _: statuses.extend(run.status() for run in find_runs(results)))
    with pytest.raises(OSError, match="no room"):
        train(watch, After(2, raising(OSError("no room"))))
    (run,) = find_runs(results)
    assert [*statuses, run.status(), run.explain()] == ["running", "failed", "OSError: no room"]
    assert "Traceback" in run.error_file.read_text()

    with pytest.raises(KeyboardInterrupt):
        train(After(3, raising(KeyboardInterrupt)), resume=True)
    assert [run.status(), run.explain(), run.lock.is_held()] == ["interrupted", "", False]
    with pytest.raises(UserError, match="differs from that in seed"):
        train(resume=True, seed=1)
    with run.lock.try_acquire(), pytest.raises(UserError, match="Another process is training"):
        train(resume=True)

    train(resume=True)
    assert list(find_runs(results)) == [run]
    assert [run.status(), len(run.record()["resumes"])] == ["complete", 2]
    before = stored_files(run)

    train(resume=True)
    assert list(find_runs(results)) == [run]
    train()
    train(resume=str(tmp_path / "trl/checkpoint-2"))
    _, again, from_step_2 = find_runs(results)
    assert without_times(run) == without_times(again) == without_times(from_step_2)
    assert len(load_results(results).runs) == len(load_runs(results)) == 1

    train(resume=True, max_steps=4)
    assert stored_files(run) == before
    longer, shorter = sorted(load_results(results).runs, key=lambda one: -one.steps)
    assert [longer.evaluated_steps, shorter.evaluated_steps] == [(0, 3, 4), (0, 3)]
    assert longer.config["train"]["extended"] == ["max_steps was 3 up to step 3"]

    (tmp_path / "trl/checkpoint-4/samrpo-run.txt").unlink()
    with pytest.raises(UserError, match="saved without results_dir"):
        train(resume=True, max_steps=5)


def test_seeds_that_stop_at_different_steps_are_said_to(script, make, results):
    for seed, step in enumerate((1, 2)):
        trainer = make({"seed": seed, "max_steps": 3})
        trainer.add_callback(After(step, lambda control: setattr(control, "should_training_stop", True)))
        trainer.train()
    report = build_report(load_results(results))
    (section,) = report.sections
    assert {"setting": "all", "key": "train.steps", "value": "1, 2"} in section.settings.records
    assert section.answer.notes[0].startswith("Seeds stopped at different steps in: sa_mrpo gamma=0.5.")
    assert str(results.parent) not in render_page(report, [])


def test_a_run_that_stops_early_is_complete_unless_sigterm_stopped_it(script, make, results):
    def request_checkpoint(_):
        (saver,) = (one for one in trainer.callback_handler.callbacks if hasattr(one, "jit_manager"))
        saver.jit_manager.is_checkpoint_requested = True

    trainer = make(
        SAVES | {"enable_jit_checkpoint": True}, eval_dataset=script.DATASET, callbacks=[After(1, request_checkpoint)]
    )
    trainer.train()
    (folder,) = find_runs(results)
    assert folder.status() == "interrupted"

    stop = After(2, lambda control: setattr(control, "should_training_stop", True))
    make(SAVES, eval_dataset=script.DATASET, callbacks=[stop]).train(resume_from_checkpoint=True)
    (run,) = load_results(results).runs
    assert [run.status, run.steps, run.evaluated_steps] == ["complete", 2, (0, 2)]
    assert run.record["warnings"] == ["Training stopped early, after 2 of 3 steps."]


def test_an_episode_is_stored_with_its_turns_and_without_secrets(script, make, results, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "a1b2c3d4e5f6")
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")

    def rollout(prompts, trainer):
        ids = trainer.processing_class.encode("1a1b2c3d4e5f6", add_special_tokens=False)
        count = len(prompts)
        mask = [1] + [0] * (len(ids) - 1)
        return {
            "prompt_ids": [ids] * count,
            "completion_ids": [ids] * count,
            "logprobs": None,
            "env_mask": [mask] * count,
        }

    trainer = make(rollout_func=rollout)
    trainer.train()
    row = load_samples(results).iloc[0]
    assert json.loads(row["messages"]) == [{"role": "assistant", "content": "1***"}]
    assert trainer.processing_class.decode(row["response_ids"], skip_special_tokens=True) == "1"
    assert row["tokens"] == load_metrics(results)["tokens/mean"].item() == 1
