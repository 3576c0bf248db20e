"""The local backend, sampling with the real vLLM on a CPU."""

import json
import subprocess
import sys
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import pytest
from support import configure, logged
from verl_support import LOOPBACK_ONLY, assert_later_turns_hit_the_prefix_cache, noted, require_namespace, with_vllm

from samrpo.analysis import load_evaluations, load_metrics, load_samples
from samrpo.backends.tiny import make_tokenizer
from samrpo.errors import UserError
from samrpo.experiments.launch.plan import plan_sweep
from samrpo.runs.folder import find_runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    require_namespace()
    folder, script = tmp_path_factory.mktemp("vllm"), Path(__file__).with_name("vllm_runs.py")
    done = subprocess.run(
        [*LOOPBACK_ONLY, *with_vllm(), sys.executable, script, folder], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return lambda name: next(find_runs(folder / name))


def starts_of_vllm(folder):
    """The settings of each start of vLLM in the run's last process."""
    return json.loads(folder.path.parents[1].with_suffix(".json").read_text())


def events_of(folder):
    """What vLLM's worker noted down."""
    return noted(folder.path.parents[1], "vllm-*")


def about_vllm(folder):
    return " ".join(warning for warning in folder.record().get("warnings", []) if "vLLM" in warning)


@pytest.mark.parametrize("name", ["full", "auto"])
def test_the_model_learns(run, name):
    assert (run(name).status(), about_vllm(run(name))) == ("complete", "")
    rewards = load_metrics(run(name).path)["reward/lower_case"]
    assert rewards[-3:].mean() > rewards[:3].mean() + 0.2


@pytest.mark.parametrize("name", ["full", "lora"])
def test_vllm_decodes_greedily_as_the_saved_model_does(run, name):
    by_vllm, by_us = load_evaluations(run(name).path), load_evaluations(run(f"{name}-builtin").path)
    before, after = (list(map(list, rows)) for _, rows in by_vllm.groupby("step")["response_ids"])
    assert before != after == list(map(list, by_us["response_ids"]))


def test_a_stopped_run_resumes_exactly(run):
    assert logged(run("resumed")) == logged(run("full"))


def test_evaluating_again_starts_vllm_once_and_gives_the_same_responses(run):
    assert (run("again").status(), len(starts_of_vllm(run("again")))) == ("complete", 1)
    assert logged(run("again")) == logged(run("full"))


@pytest.mark.parametrize("name", ["full", "lora", "agent", "multimodal", "text-only"])
def test_the_sampler_agrees_with_the_trainer_at_every_step(run, name):
    assert run(name).status() == "complete", run(name).explain()
    assert load_metrics(run(name).path)["sampler_gap"].between(0, 1e-5).all()


def test_auto_starts_no_vllm_for_a_tiny_model(run):
    assert (len(starts_of_vllm(run("tiny"))), len(starts_of_vllm(run("auto")))) == (0, 1)


def test_on_a_shared_gpu_vllm_keeps_to_its_share_and_does_not_measure_the_whole(run):
    (alone,), (shared,) = starts_of_vllm(run("auto")), starts_of_vllm(run("shared"))
    assert (alone["gpu_memory_utilization"], alone["kv_cache_memory_bytes"]) == (0.6, None)
    assert shared["gpu_memory_utilization"] == 0.26 / 2
    assert 0 < shared["kv_cache_memory_bytes"] < 0.26 * 2**32
    assert (run("shared").status(), about_vllm(run("shared"))) == ("complete", "")


def test_stop_strings_and_log_probabilities_at_the_temperature(run):
    samples, vowels = load_samples(run("capped").path), make_tokenizer().convert_tokens_to_ids(list("aeiou"))
    plain = samples[~samples["response"].str.contains("<think>")]
    assert not any(set(ids[:-1]) & set(vowels) for ids in plain["response_ids"])
    assert any(
        ids[-1] in vowels and not cut for ids, cut in zip(samples["response_ids"], samples["truncated"], strict=True)
    )
    (capped,), (uncapped,) = (run(name).metrics.read() for name in ("capped", "uncapped"))
    assert capped["grad_norm"] == pytest.approx(uncapped["grad_norm"], rel=1e-3)  # Every weight is 1.
    assert capped["entropy"] == pytest.approx(uncapped["entropy"], rel=0.25)  # From all rollouts, and from an eighth.


def test_vllm_goes_on_past_a_stop_string_in_the_thinking(run):
    stopped_after_going_on = 0
    for row in load_samples(run("thinking").path).itertuples():
        ids = row.response_ids.tolist()
        thought, _, reply = make_tokenizer().decode(ids).partition("</think>")
        if "<think>" in reply or reply.endswith("<|im_end|>") or thought.endswith("<|im_end|>"):
            continue
        has_stopped = bool(set(reply) & set("aeiou"))
        assert not set(make_tokenizer().decode(ids[:-1]).partition("</think>")[2]) & set("aeiou")
        assert row.truncated != has_stopped
        assert has_stopped or len(ids) == 60
        stopped_after_going_on += has_stopped and bool(set(thought) & set("aeiou"))
    assert stopped_after_going_on


def test_the_agent_learns_to_use_its_calculator(run):
    metrics = load_metrics(run("agent").path)
    assert metrics["reward/correctness"][-3:].mean() > metrics["reward/correctness"][:3].mean() + 0.15


def test_vllm_wakes_once_for_all_the_turns_of_a_batch_and_keeps_their_prefixes(run):
    events = events_of(run("agent"))
    assert events.count(["wake", ["weights"]]) == 2 + run("agent").metrics.steps()  # Two checks come first.
    assert_later_turns_hit_the_prefix_cache(events)


def test_a_stop_during_a_call_puts_vllm_to_sleep_and_saves(run):
    assert (run("stopped").status(), run("stopped").checkpoints.steps()) == ("interrupted", [1])
    last_request, last_event = events_of(run("stopped"))[-2:]
    assert (last_request[0], last_event) == ("request", ["sleep"])


def test_tools_that_answer_in_another_order_and_a_resume_leave_the_samples_the_same(run):
    prompt, slow = (load_samples(run(name).path).query("step <= 2") for name in ("agent", "slow"))
    assert slow.drop(columns="run").to_json() == prompt.drop(columns="run").to_json()

    def first_step(name):
        batches = [list(batch) for kind, batch in groupby(events_of(run(name)), itemgetter(0)) if kind == "request"]
        return [ids for _, ids, *_ in batches[2]]

    assert first_step("stopped") != first_step("agent")
    assert sorted(first_step("stopped")) == sorted(first_step("agent"))


def test_where_vllm_is_asked_for_its_failure_stops_the_run(run):
    error = run("no-cache").record()["error"]
    assert "vLLM cannot sample this model here (ValueError:" in error
    assert "KV cache" in error and "backend.rollout_memory" in error


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("disagrees", "log-probabilities differ from the model's"),
        ("full-gpu", "training leaves no memory"),
        ("crowded", "vLLM's memory is taken"),
    ],
)
def test_by_default_a_failing_vllm_falls_back_to_the_built_in_sampler(run, name, reason):
    assert run(name).status() == "complete"
    assert reason in about_vllm(run(name))


def test_planning_refuses_a_sampler_that_cannot_be_had(monkeypatch):
    with pytest.raises(UserError, match="builtin needs backend=local"):
        plan_sweep([configure("backend=verl", "backend.sampler=builtin")])
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(UserError, match="needs vLLM, which is not installed"):
        plan_sweep([configure("backend.sampler=vllm")])
