import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import StopAt, logged, save_small_model, small_policy
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from samrpo.backends.tiny import make_tokenizer
from samrpo.errors import UserError
from samrpo.experiments.cli import main
from samrpo.pretrained import ModelSource
from samrpo.records import Problem, Response, Transcript
from samrpo.rewards.classifier import endpoint, identity_options, reward_model, scoring

pytestmark = pytest.mark.slow

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = ["It was a wonderful, moving film that I will gladly see again.", "", "Dreadful.", "It was fine"]
RESPONSES = [Response(Problem("How was it?"), text) for text in TEXTS]


def save_classifier(folder, labels=1, **settings):
    """A decoder with a score head and a chat template, as most reward models are."""
    policy = small_policy(num_labels=labels, **settings)
    model = AutoModelForSequenceClassification.from_config(policy.model.config).eval()
    model.save_pretrained(folder)
    policy.tokenizer.save_pretrained(folder)
    return model, policy.tokenizer


@torch.no_grad()
def one_at_a_time(model, tokenizer):
    inputs = [tokenizer(f"How was it?={text}<|im_end|>", return_tensors="pt") for text in TEXTS]
    return torch.cat([model(**encoded).logits for encoded in inputs])


@torch.no_grad()
def test_a_real_classifier_from_the_hub(hub):
    model = AutoModelForSequenceClassification.from_pretrained(SENTIMENT)
    tokenizer = AutoTokenizer.from_pretrained(SENTIMENT)
    chances = [model(**tokenizer("How was it?", text, return_tensors="pt")).logits.softmax(-1)[0, 1] for text in TEXTS]
    scores = reward_model(RESPONSES, model=SENTIMENT, batch_size=3)
    assert torch.tensor(scores).sigmoid().tolist() == pytest.approx(torch.stack(chances).tolist(), abs=1e-5)
    assert scores[0] > 0 > scores[2]
    assert reward_model(RESPONSES, model=SENTIMENT, label="NEGATIVE", scale=-1) == pytest.approx(scores, abs=1e-4)


def test_a_long_text_keeps_its_end_and_is_reported(hub, caplog):
    (score,) = reward_model([Response(Problem("Well?"), "awful " * 600 + "great " * 600)], model=SENTIMENT)
    assert score > 0
    assert "reads 512 tokens" in caplog.text


@pytest.mark.parametrize("pad_token_id", [0, None])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_batching_changes_no_score(tmp_path, pad_token_id, batch_size):
    expected = one_at_a_time(*save_classifier(tmp_path, pad_token_id=pad_token_id))[:, 0].tolist()
    assert reward_model(RESPONSES, model=str(tmp_path), batch_size=batch_size) == pytest.approx(expected, abs=1e-5)


def test_a_head_in_align_anythings_layout_is_loaded_and_not_made_up(tmp_path):
    expected = one_at_a_time(*save_classifier(tmp_path))[:, 0].tolist()
    weights = {name: tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    weights["score_head.weight"] = weights.pop("score.weight")
    save_file(weights, tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text()) | {"architectures": ["AccustomedQwen2RewardModel"]}
    (tmp_path / "config.json").write_text(json.dumps({k: v for k, v in config.items() if "label" not in k}))
    assert reward_model(RESPONSES, model=str(tmp_path)) == pytest.approx(expected, abs=1e-5)


def save_with_head(folder, head, architecture="qwen2", suffix=".safetensors", shards=1, **settings):
    """A causal model's config and body, with `head` in the place of lm_head. Returns each text's last state."""
    policy = small_policy(architecture, **settings)
    policy.save(folder)
    (folder / "model.safetensors").unlink()
    weights = {name: tensor for name, tensor in policy.model.state_dict().items() if "lm_head" not in name} | head
    stem, save = ("model", save_file) if suffix == ".safetensors" else ("pytorch_model", torch.save)
    files = {name: f"{stem}{f'-{n % shards}' * (shards > 1)}{suffix}" for n, name in enumerate(weights)}
    for file in set(files.values()):
        save({name: weights[name].clone() for name in weights if files[name] == file}, folder / file)
    if shards > 1:
        (folder / f"{stem}{suffix}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = [tokenizer(f"How was it?={text}<|im_end|>", return_tensors="pt") for text in TEXTS]
    return torch.stack([policy.model.base_model(**encoded)[0][0, -1].detach() for encoded in inputs])


WEIGHT = torch.randn(3, 16, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("name", "bias", "layout"),
    [
        ("score_head", None, {}),
        ("score_head", None, {"pad_token_id": make_tokenizer().eos_token_id}),
        ("score_head", 2.5, {"shards": 3, "architecture": "llama"}),
        ("score_head", 2.5, {"suffix": ".bin", "architecture": "gpt2"}),
        ("score_head", None, {"suffix": ".bin", "shards": 2}),
        ("score", None, {}),
        ("score", 2.5, {}),
    ],
    ids=str,
)
def test_the_head_is_inferred_from_the_weights_whatever_the_config_says(tmp_path, name, bias, layout):
    head = {f"{name}.weight": WEIGHT[:1]} | ({f"{name}.bias": torch.tensor([bias])} if bias else {})
    expected = save_with_head(tmp_path, head, **layout) @ WEIGHT[0] + (bias or 0)
    assert reward_model(RESPONSES, model=str(tmp_path)) == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_score_head_with_several_outputs_has_as_many_labels(tmp_path):
    expected = (save_with_head(tmp_path, {"score_head.weight": WEIGHT}) @ WEIGHT.T).double().softmax(-1)[:, 2].logit()
    assert reward_model(RESPONSES, model=str(tmp_path), label=2) == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_model_with_no_score_head_is_refused(small_model):
    with pytest.raises(UserError, match=r"no weights for score\.weight"):
        reward_model(RESPONSES, model=str(small_model))


@pytest.mark.parametrize(
    ("head", "label", "damage", "message"),
    [
        ({}, "null", None, "no weights for score.weight or score_head.weight"),
        ({"score_head.weight": WEIGHT[:1, :8]}, "null", None, "the shape (1, 8), not (1, 16)"),
        ({"score_head.weight": WEIGHT}, "null", None, "has several labels"),
        ({"score_head.weight": WEIGHT[:2]}, "2", None, "has no label 2"),
        ({"score.weight": WEIGHT[:2]}, "SAFE", None, "has no label SAFE"),
        ({"score.weight": WEIGHT[:1]}, "null", Path.unlink, "lacks a shard"),
        ({"score.weight": WEIGHT[:1]}, "null", lambda file: os.truncate(file, 999), "model-1.safetensors is damaged"),
    ],
)
def test_a_launch_refuses_a_model_that_could_give_no_score(
    workspace, capsys, monkeypatch, head, label, damage, message
):
    save_with_head(workspace.path / "judge", head, shards=2)
    if damage:
        damage(workspace.path / "judge/model-1.safetensors")
    monkeypatch.delattr(ModelSource, "load_weights")
    judge = f"task.metrics.judge={{reward:reward_model,options:{{model:judge,label:{label}}}}}"
    assert main(["run", *workspace.overrides, judge]) == 2
    assert message in capsys.readouterr().err
    assert not (workspace.path / "outputs").exists()


def test_several_labels_need_a_choice(tmp_path):
    expected = one_at_a_time(*save_classifier(tmp_path, labels=3)).softmax(-1)[:, 2].logit().tolist()
    assert reward_model(RESPONSES, model=str(tmp_path), label=2) == pytest.approx(expected, abs=1e-4)
    for label in (None, "SAFE"):
        with pytest.raises(UserError, match="LABEL_0"):
            reward_model(RESPONSES, model=str(tmp_path), label=label)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """vLLM's /classify on loopback, over a real model. It first gives the replies in `faults`."""
    model, tokenizer = save_classifier(tmp_path)
    (tmp_path / "model.safetensors").unlink()  # Only the server needs the weights.
    faults = []

    class Classify(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            allowed = self.path == "/classify" and self.headers["Authorization"] == "Bearer secret"
            logits = [model(torch.tensor([ids])).logits[0] for ids in request["input"]]
            probs = logits if request.get("use_activation") is False else map(torch.sigmoid, logits)
            data = [{"index": n, "probs": row.tolist(), "num_classes": 1} for n, row in enumerate(probs)]
            status, body = faults.pop(0) if faults else (200 if allowed else 401, {"data": data[::-1]})
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    monkeypatch.setenv("VLLM_API_KEY", "secret")
    monkeypatch.setattr(endpoint, "RETRY_DELAYS_SECONDS", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Classify) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = {"model": str(tmp_path), "url": f"http://127.0.0.1:{server.server_port}", "batch_size": 3}
        options["api_key_env"] = "VLLM_API_KEY"
        yield options, faults, one_at_a_time(model, tokenizer)[:, 0].tolist()
        server.shutdown()


def test_an_endpoint_gives_the_same_scores_despite_transient_errors(served):
    options, faults, expected = served
    faults += [(503, {}), (429, {})]
    assert reward_model(RESPONSES, **options) == pytest.approx(expected, abs=1e-5)

    turns = [{"role": "assistant", "content": "Which?"}, {"role": "user", "content": "That."}]
    episode = Transcript([*turns, {"role": "assistant", "content": "Fine."}], [])
    as_prompt = Response(Problem([{"role": "user", "content": "Well?"}, *turns]), "Fine.")
    score, same = reward_model([Response(Problem("Well?"), "Fine.", transcript=episode), as_prompt], **options)
    assert score == same


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([(503, {})] * 3, "status 503"),
        ([(400, {"error": "too long"})], "too long"),
        ([(200, {"data": [{"index": 0, "probs": [1]}]})], "scores for 3 texts"),
        ([(200, {"data": [{"index": n, "probs": [float("nan")]} for n in range(3)]})], "not finite"),
    ],
)
def test_a_failing_endpoint_is_never_a_score(served, replies, message):
    options, faults, _ = served
    faults += replies
    with pytest.raises(UserError, match=message):
        reward_model(RESPONSES, **options)


def test_a_key_goes_only_where_it_is_named(served):
    options, *_ = served
    with pytest.raises(UserError, match=r"status 401.*Set its option api_key_env"):
        reward_model(RESPONSES, **options | {"api_key_env": None})


def test_a_server_is_part_of_the_identity_unless_the_model_has_moved(tmp_path):
    save_classifier(tmp_path)
    one, two = "http://127.0.0.1:1", "http://127.0.0.1:2"
    places = [{}, {"url": two, "moved_from": "local"}, {"url": one}, {"url": two, "moved_from": one}, {"url": two}]
    local, now_served, first, moved, second = (identity_options(model=str(tmp_path), **place) for place in places)
    assert local == now_served != first == moved != second


@pytest.mark.parametrize("has_system_role", [True, False])
def test_it_reads_the_system_prompt_and_only_the_reply(tmp_path, has_system_role):
    _, tokenizer = save_classifier(tmp_path)
    refusal = "" if has_system_role else "{{ raise_exception('No.') if messages[0].role == 'system' }}"
    tokenizer.chat_template = refusal + "{{ messages | map(attribute='content') | join('\n\n') }}"
    tokenizer.save_pretrained(tmp_path)
    problem = Problem("Help")
    response = Response(problem, "<think>No.</think>Go.", prompt_messages=problem.conversation("In Welsh.", None))
    same = Response(Problem("In Welsh.\n\nHelp"), "Go.")
    score, expected = reward_model([response, same], model=str(tmp_path))
    assert score == pytest.approx(expected)
    assert reward_model([response], model=str(tmp_path), show_thinking=True) != pytest.approx([expected])


def test_the_safety_task_trains_and_only_the_models_content_names_the_run(workspace):
    save_classifier(workspace.path / "judge")
    models = [f"task.objectives.{name}.options.model=judge" for name in ("helpfulness", "safety")]
    task = "task=safety", "method=gd2po_hard", "train.steps=2", *models
    folder = workspace.train(*task)
    assert folder.status() == "complete"
    assert [line["saturation/safety"] for line in folder.metrics.read()] == [None, None]
    assert workspace.plan(*task, "task.objectives.safety.options={batch_size:1,device:cpu}").folder == folder
    assert workspace.plan(*task, "task.objectives.safety.options.scale=-1").folder != folder


def test_sa_mrpo_trains_on_reward_models_with_online_bounds(workspace):
    save_classifier(workspace.path / "judge")
    models = [f"task.objectives.{name}.options.model=judge" for name in ("helpfulness", "safety")]
    lines = workspace.train("task=safety", "method.online_bounds=true", "train.steps=2", *models).metrics.read()
    assert len(lines) == 2
    for line in lines:
        place = (line["reward/safety"] - line["low/safety"]) / (line["high/safety"] - line["low/safety"])
        assert 0 < line["saturation/safety"] == pytest.approx(place)
        assert line["weight/safety"] == pytest.approx((1 - place) ** 0.5)


def test_a_resumed_run_keeps_the_commits_of_its_models_when_their_branches_move(workspace, monkeypatch):
    cache, old, new = workspace.path / "hub", "a" * 40, "b" * 40
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def publish(commit, **settings):
        for name, save in (("judge", save_classifier), ("policy", save_small_model)):
            repository = cache / f"models--org--{name}"
            save(repository / "snapshots" / commit, **settings)
            (repository / "refs").mkdir(exist_ok=True)
            (repository / "refs" / "main").write_text(commit)
        scoring._load_metadata.cache_clear()  # As in a new process.

    judge = "{reward:reward_model,options:{model:org/judge}}"
    run = "model.path=org/policy", "method=gdpo", "loss.kl=0.1", f"task.objectives.a={judge}", f"task.metrics.b={judge}"
    publish(old)
    straight = workspace.train(*run, "results_dir=straight")
    assert workspace.train(*run, stop=StopAt(workspace.plan(*run).folder, 3)).status() == "interrupted"
    publish(new, initializer_range=0.1)
    resumed, later = workspace.train(*run), workspace.train(*run, "results_dir=later")

    assert logged(resumed) == logged(straight) != logged(later)
    for start, commit in ((resumed.record()["resumes"][0], old), (later.record()["provenance"], new)):
        assert start["model"] == {"path": "org/policy", "revision": commit}
        pin = {"path": "org/judge", "revision": commit}
        assert start["reward_models"] == {"reward/a": pin, "metric/b": pin}
