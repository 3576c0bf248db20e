"""`samrpo.integrations.trl`, with real TRL."""

import json
import re
import subprocess
import sys
from importlib import import_module, util
from pathlib import Path
from statistics import fmean

import pandas as pd
import pytest
from needs import require
from support import ROOT
from verl_support import LOOPBACK_ONLY, require_namespace

from samrpo import Objective, compute_advantages
from samrpo.analysis import load_evaluations, load_metrics, load_samples
from samrpo.errors import UserError

pytestmark = pytest.mark.slow

OBJECTIVES = [Objective("correct"), Objective("brief")]
WITH_PARTS = [*OBJECTIVES, Objective("kinds", parts=["a", "b"])]


@pytest.fixture(scope="module")
def script():
    require(util.find_spec("trl"), "TRL is not installed: make install EXTRAS=dev,trl")
    return import_module("integrations.trl_script")


def check_against_the_estimator(script, seen, objectives, *method, **options):
    prompts, completions, advantages = zip(*seen, strict=True)
    rewards = list(zip(script.correct(completions), script.brief(completions), strict=True))
    if objectives[-1].parts:
        by_kind = script.kinds(completions)
        rewards = [(*row, own.get("a"), own.get("b")) for row, own in zip(rewards, by_kind, strict=True)]
    expected = compute_advantages(rewards, prompts, objectives, *method, list(map(len, completions)), **options)
    assert expected.advantages.any()
    assert advantages == pytest.approx(expected.advantages, abs=1e-6)
    return expected


def without(reward, rows):
    def patchy(**arguments):
        return [None if row in rows else score for row, score in enumerate(reward(**arguments))]

    patchy.__name__ = reward.__name__
    return patchy


@pytest.mark.parametrize("missing", [((), ()), ((0, 1, 4, 5, 6), (1, 9)), (range(12), range(12))], ids=str)
def test_gdpo_gives_trls_own_advantages(script, small_model, tmp_path, missing):
    rewards = list(map(without, (script.correct, script.brief), missing))
    settings = {"multi_objective_aggregation": "normalize_then_sum", "reward_weights": [1.0, 0.3]}
    seen = []
    for arguments in ({"kind": script.trl.GRPOTrainer}, {"method": "gdpo"}):
        trainer = script.make_trainer(small_model, tmp_path, rewards, settings, **arguments)
        seen.append(script.watch_the_loss(trainer))
        trainer.train()
    theirs, ours = ([advantage for _, _, advantage in rows] for rows in seen)
    assert ours == pytest.approx(theirs, abs=1e-5)
    unscored = set(missing[0]) & set(missing[1])
    assert any(ours) == (len(unscored) < 12)
    assert all(trainer._logs["advantages"][row] == 0 for row in unscored)  # The loss's rows are shuffled.
    assert trainer.state.log_history[0]["samrpo/share/unscored"] == pytest.approx(len(unscored) / 12)


def test_the_manuals_example_trains_on_sa_mrpos_advantages_and_logs_them(script, small_model, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/integrations.md").read_text(), re.DOTALL)[1]
    args = script.make_args(tmp_path, reward_weights=[1, 0.5], log_completions=True)
    names = vars(script) | {"model": str(small_model), "args": args, "dataset": script.DATASET}
    exec(example.replace("trainer.train()", "seen = watch_the_loss(trainer); trainer.train()"), names)

    objectives = [Objective("correct"), Objective("brief", weight=0.5)]
    expected = check_against_the_estimator(script, names["seen"], objectives, "sa_mrpo", "trl", gamma=0.5)
    logged = names["trainer"].state.log_history[0]
    assert [logged["samrpo/weight/correct"], logged["samrpo/weight/brief"]] == pytest.approx(expected.weights)
    assert logged["samrpo/saturation/brief"] == pytest.approx(expected.saturation[1])
    table = pd.read_parquet(tmp_path / "completions/completions_00001.parquet")
    in_table = compute_advantages(table[["correct", "brief"]].to_numpy(), table["prompt"], objectives, "sa_mrpo", "trl")
    assert table["advantage"].tolist() == pytest.approx(in_table.advantages)


def test_gd2pos_advantages_reach_the_loss(script, small_model, tmp_path):
    trainer = script.make_trainer(small_model, tmp_path, method="gd2po_snr", tau=0.5)
    seen = script.watch_the_loss(trainer)
    trainer.train()
    expected = check_against_the_estimator(script, seen, OBJECTIVES, "gd2po_snr", "trl", tau=0.5)
    assert 0 < expected.keep.mean() < 1
    assert trainer.state.log_history[0]["samrpo/share/kept"] == pytest.approx(expected.keep.mean())


@pytest.mark.parametrize(
    ("method", "options"),
    [("dara", {}), ("lagrangian", {"targets": {"brief": 2}, "dual_rate": 1}), ("ctwa", {"covariances": {"brief": 1}})],
)
def test_the_newer_methods_reach_the_loss(script, small_model, tmp_path, method, options):
    trainer = script.make_trainer(small_model, tmp_path, method=method, **options)
    seen = script.watch_the_loss(trainer)
    trainer.train()
    assert (
        check_against_the_estimator(script, seen, OBJECTIVES, method, "trl", **options).state.keys()
        == trainer.estimator.state.keys()
    )


def test_an_async_reward_with_parts_is_called_once_and_trl_logs_its_mean(script, small_model, tmp_path):
    calls = []

    async def kinds(completion_ids, **_):
        calls.append(script.kinds(completion_ids))
        return calls[-1]

    settings = {"reward_weights": [1, 1, 3], "log_completions": True}
    rewards = script.correct, script.brief, kinds
    trainer = script.make_trainer(small_model, tmp_path, rewards, settings, **script.WITH_PARTS)
    seen = script.watch_the_loss(trainer)
    trainer.train()
    objectives = [*OBJECTIVES, Objective("kinds", weight=3, parts=["a", "b"])]
    expected = check_against_the_estimator(script, seen, objectives, "sa_mrpo", "trl")

    (returned,) = calls
    assert {len(own) for own in returned} >= {1, 2}
    means = pd.DataFrame(returned).mean(axis=1)
    table = pd.read_parquet(tmp_path / "completions/completions_00001.parquet")
    assert table["kinds"].tolist() == pytest.approx(means.tolist(), nan_ok=True)
    logged = trainer.state.log_history[0]
    assert [logged["rewards/kinds/mean"], logged["samrpo/reward/kinds"]] == pytest.approx([means.mean()] * 2)
    assert logged["samrpo/weight/kinds/b"] == pytest.approx(expected.weights[-1])


@pytest.mark.parametrize(
    ("parts", "message"), [({"kinds": ["a"]}, "The key 'b' is not among"), (None, r"parts=\{'kinds': \[")]
)
def test_a_key_that_was_not_declared_is_named(script, small_model, tmp_path, parts, message):
    with pytest.raises(UserError, match=message):
        script.make_trainer(small_model, tmp_path, [script.kinds], method="gdpo", parts=parts).train()


def test_bounds_are_matched_by_name(script, small_model, tmp_path):
    trainer = script.make_trainer(small_model, tmp_path, bounds={"brief": (0.5, 1), "correct": (0, 2)})
    assert trainer.objectives == [Objective("correct", high=2), Objective("brief", low=0.5)]


def test_state_is_saved_and_restored_and_evaluation_leaves_it_alone(script, small_model, tmp_path):
    settings = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "eval_strategy": "steps"}
    settings |= {"num_generations_eval": 2, "per_device_eval_batch_size": 8}
    rewards, states = (script.correct, script.brief, script.kinds), []
    for checkpoint in (None, str(tmp_path / "checkpoint-1")):
        trainer = script.make_trainer(
            small_model, tmp_path, rewards, settings, eval_dataset=script.DATASET, **script.WITH_PARTS, smoothing=0.5
        )
        seen = script.watch_the_loss(trainer)
        trainer.train(resume_from_checkpoint=checkpoint)
        states.append(trainer.estimator.state["saturation.mean_mass"])
    assert states[0] == states[1] == {"correct": 1.5, "brief": 1.5, "kinds/a": 1.5, "kinds/b": 1.5}
    assert len(seen) == 12 + 8
    check_against_the_estimator(
        script, seen[12:], WITH_PARTS, "sa_mrpo", "trl", state=trainer.estimator.state, smoothing=0.5
    )
    assert {"eval_samrpo/weight/brief", "eval_samrpo/reward/kinds/a"} <= trainer.state.log_history[-2].keys()


def test_statistics_cover_the_batch_of_two_processes(script, small_model, tmp_path):
    require_namespace()
    command = [*LOOPBACK_ONLY, sys.executable, script.__file__, small_model, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"seen-{rank}.json").read_text()) for rank in range(2))
    assert len(first) == len(second) == 6 + 6  # The second six are of TRL's evaluation.
    del first[6:], second[6:]
    assert len({row[0] for row in first} & {row[0] for row in second}) == 1
    check_against_the_estimator(script, first + second, WITH_PARTS, "sa_mrpo", "verl", gamma=1)

    results = tmp_path / "results"
    (run,) = (results / "runs").iterdir()
    assert (run / "source/trl_script.py").read_text() == Path(script.__file__).read_text()
    advantages = {tuple(completion): advantage for _, completion, advantage in first + second}
    assert load_metrics(results)["reward/brief"].item() == pytest.approx(fmean(script.brief(advantages)))
    samples = load_samples(results)
    assert samples["group"].tolist() == [0] * 4 + [1] * 4  # The second is split between the processes.
    assert samples["advantage"].tolist() == pytest.approx([advantages[tuple(ids)] for ids in samples["response_ids"]])
    held_out = load_evaluations(results)
    assert held_out["prompt"].tolist() == [prompt for prompt in script.DATASET["prompt"][:3] for _ in range(3)] * 2
    assert held_out["reward/brief"].tolist() == script.brief(held_out["response_ids"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "samrpo"}, "Did you mean sa_mrpo"),
        ({"convention": "mine"}, "Unknown convention"),
        ({"gamma": -1}, "gamma must be"),
        ({"results_dir": True}, "results_dir must be a folder's path"),
        ({"results_dir": f"{__file__}/results"}, "test_trl.py is not a folder"),
        ({"bounds": {"correct": (0, 1)}}, "brief lacks bounds"),
        ({"bounds": {"corect": (0, 1)}}, "Did you mean correct"),
        ({"bounds": [(0, 1), (0, 1)]}, "must map each reward function's name"),
        ({"bounds": {"correct": 1}}, r"bounds\['correct'\] must be \(low, high\)"),
        ({"bounds": {"correct": (1, 0)}}, "correct: low"),
        ({"parts": {"breif": ["a"]}}, "parts has 'breif'.*Did you mean brief"),
        ({"parts": ["a"]}, "parts must map"),
        ({"parts": {"brief": "all"}}, "must be a list of keys"),
        ({"rewards": [lambda **_: [], lambda **_: []]}, "Several reward functions are named <lambda>"),
        ({"settings": {"reward_weights": [1, -1]}}, "brief: weight"),
        ({"settings": {"scale_rewards": False}}, "scale_rewards='none' would be ignored"),
        ({"method": "grpo", "settings": {"multi_objective_aggregation": "normalize_then_sum"}}, "grpo sums first"),
    ],
)
def test_bad_input_fails_at_construction(script, small_model, tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        script.make_trainer(small_model, tmp_path, **{"bounds": script.BOUNDS} | arguments)


def test_without_trl_the_import_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", None)
    monkeypatch.delitem(sys.modules, "samrpo.integrations.trl", raising=False)
    with pytest.raises(ModuleNotFoundError, match="Install the extra `trl`"):
        import_module("samrpo.integrations.trl")


@pytest.mark.parametrize("choice", ["drw", "pcgrad", "dapo", "ppo", "gdpo_matched"])
def test_a_method_that_is_more_than_its_advantages_is_refused(script, tmp_path, choice):
    with pytest.raises(UserError, match="only `samrpo run` provides"):
        script.make_trainer("no model is loaded", tmp_path, method=choice)
