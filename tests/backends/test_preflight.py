"""Models as they are published: each trains correctly, or is refused with the cause before step 1."""

import json
from dataclasses import replace

import pytest
import torch
from families import save_family
from gpu_support import pretend_gpu
from support import configure
from transformers import AutoProcessor, AutoTokenizer, Gemma3ImageProcessorPil, GenerationConfig

from samrpo.backends.chat import ChatFormat
from samrpo.backends.local import engine, sampler
from samrpo.backends.local.policy import Policy
from samrpo.errors import UserError
from samrpo.experiments.launch.pinning import fetch_models
from samrpo.pretrained import ModelSource
from samrpo.records import Problem, Rollout
from samrpo.training.preflight import eager_logprobs

pytestmark = pytest.mark.slow

SHORT = "train.steps=1", "data.eval=[]"
ROLES = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"


@pytest.fixture
def model(workspace):
    """A folder that the test may change, and that the workspace trains."""
    folder = save_family("qwen2", workspace.path / "model")
    workspace.overrides[0] = f"model.path={folder}"
    return folder


def refusal(workspace, *settings):
    with pytest.raises(UserError) as raised:
        fetch_models([workspace.plan(*SHORT, *settings)])
    assert not (workspace.path / "outputs").exists()
    return str(raised.value)


def add_tokens(folder, tokens, special=False):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(tokens, special_tokens=special)
    tokenizer.save_pretrained(folder)


@pytest.mark.parametrize("settings", [{"temperature": 0.6}, {"top_k": 20, "do_sample": False}, {"length_penalty": 2.0}])
@pytest.mark.parametrize("lora", ["null", 2])
def test_generation_settings_that_transformers_would_not_write_are_saved(workspace, model, settings, lora):
    (model / "generation_config.json").write_text(json.dumps(settings | {"eos_token_id": [1, 9]}))
    saved = GenerationConfig.from_pretrained(workspace.train(*SHORT, f"lora.rank={lora}").checkpoints.final)
    assert saved.to_diff_dict().items() >= (settings | {"eos_token_id": [1, 9]}).items()


@pytest.mark.parametrize("family", ["gemma3_text", "qwen2", "gpt2", "llama"])
@pytest.mark.parametrize("lost", ["tokenizer*", "tokenizer.json"])
def test_a_model_without_its_tokenizer_is_refused(workspace, family, lost):
    folder = save_family(family, workspace.path / "model")
    for file in folder.glob(lost):
        file.unlink()
    assert "tokenizer" in refusal(workspace, f"model.path={folder}").lower()


def test_a_tokenizer_larger_than_the_embedding_is_refused_with_both_sizes(workspace):
    folder = save_family("qwen2", workspace.path / "model", vocab_size=200)
    assert "has 262 tokens, and its embedding has 200 rows" in refusal(workspace, f"model.path={folder}")


def test_an_added_token_beyond_the_embedding_is_refused_only_where_a_prompt_uses_it(workspace, model):
    add_tokens(model, ["<image>"])
    assert "263 tokens, and its embedding has 262 rows" in refusal(workspace, "task.instruction='<image>'")
    assert workspace.train(*SHORT).status() == "complete"


@pytest.mark.parametrize(
    ("tokens", "instruction", "seen"),
    [
        (["<think>", "</think>", "<answer>", "</answer>"], "", True),
        (["[THINK]", "[/THINK]"], "", True),
        (["<proof>", "</proof>"], "", True),
        (["<start_working>", "<end_working>"], "Work between <start_working> and <end_working>.", True),
        (["<|vision_pad|>", "<filename>"], "", False),
    ],
)
def test_rewards_see_the_special_tokens_that_are_tags(workspace, model, tokens, instruction, seen):
    add_tokens(model, tokens, special=True)
    config = configure(f"model.path={model}", f"task.instruction='{instruction}'")
    chat, text = ChatFormat.load(ModelSource(str(model)), config), "1".join(tokens)
    (response,) = chat.decode(Problem("Why?"), [chat.tokenizer.encode(f"<|endoftext|>{text}<|im_end|>")])
    assert response.text == (text if seen else "1")


def test_a_template_gets_the_same_date_on_any_day_and_the_prompt_is_recorded(workspace, model):
    (model / "chat_template.jinja").write_text("{{ strftime_now('%d %b %Y') }};" + ROLES)
    assert workspace.train(*SHORT).record()["first_prompt"] == "01 Jan 2026;user: 0+0;"


def test_a_template_that_only_the_processor_has_is_used_and_kept(workspace, model):
    (model / "chat_template.jinja").unlink()
    (model / "chat_template.json").write_text(json.dumps({"chat_template": ROLES}))
    first = workspace.train(*SHORT)
    second = workspace.train(*SHORT, f"init_from={first.path}")
    assert first.record()["first_prompt"] == second.record()["first_prompt"] == "user: 0+0;"


def test_a_template_that_drops_the_users_text_is_refused(workspace, model):
    (model / "chat_template.jinja").write_text("{% for part in messages[-1].content %}{{ part.text }}{% endfor %}=")
    assert "leaves out the user's text" in refusal(workspace)


def test_a_system_message_reaches_the_model_though_the_template_drops_it(workspace, model):
    (model / "chat_template.jinja").write_text("{{ messages[-1].content }}=")
    assert workspace.train(*SHORT, "task.system_prompt=Hi").record()["first_prompt"] == "Hi\n\n0+0="


def test_capped_attention_gives_eager_attentions_log_probabilities(tmp_path):
    source, rollouts = ModelSource(str(save_family("gemma2", tmp_path))), [Rollout([*range(3, 20)], [*range(30, 50)])]
    eager, sdpa = (
        eager_logprobs(source.load_language_model(attn_implementation=a), rollouts) for a in ("eager", "sdpa")
    )
    assert (eager - sdpa).abs().max() > 0.1
    torch.testing.assert_close(Policy.load(source, torch.device("cpu")).logprobs(rollouts, 1), eager)


@pytest.mark.parametrize("too_long", ["train.max_response_tokens=28", "eval.max_response_tokens=29"])
def test_longrope_is_refused_past_its_threshold(workspace, too_long):
    """The longest prompts have 5 tokens in training, and 4 in evaluation."""
    workspace.overrides[0] = f"model.path={save_family('phi3', workspace.path / 'model')}"
    assert "past 32 tokens" in (message := refusal(workspace, "data.eval=[held.jsonl]", too_long))
    assert "reach 33 tokens" in message
    assert workspace.train(*SHORT, "train.max_response_tokens=27").status() == "complete"


@pytest.mark.parametrize("lora", ["null", 2])
def test_a_multimodal_model_is_saved_with_its_processor(workspace, lora):
    folder = save_family("gemma3", workspace.path / "model")
    Gemma3ImageProcessorPil(size={"height": 8, "width": 8}).save_pretrained(folder)
    tokens = {"boi_token": "<think>", "eoi_token": "</think>", "image_token": "<answer>"}
    AutoTokenizer.from_pretrained(folder, extra_special_tokens=tokens).save_pretrained(folder)
    final = workspace.train(*SHORT, f"model.path={folder}", f"lora.rank={lora}").checkpoints.final
    assert AutoProcessor.from_pretrained(final).image_processor.size["height"] == 8
    assert type(ModelSource(str(final)).load_language_model()).__name__ == "Gemma3ForConditionalGeneration"


def test_an_adapters_folder_is_named_as_one(workspace):
    from peft import LoraConfig, get_peft_model

    base = ModelSource(str(save_family("qwen2", workspace.path / "base"))).load_language_model()
    get_peft_model(base, LoraConfig()).save_pretrained(workspace.path / "adapter")
    assert "holds a PEFT adapter" in refusal(workspace, "model.path=adapter")


@pytest.mark.parametrize("typo", ["./modle", "modle", "{}/modle", "../{name}/modle"])
def test_a_mistyped_path_is_named_as_one(workspace, model, typo, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    message = refusal(workspace, f"model.path='{typo.format(workspace.path, name=workspace.path.name)}'")
    assert f"There is no folder {workspace.path / 'modle'}" in message
    assert message.endswith("Did you mean model?")


def test_a_launch_refuses_with_status_2_and_starts_nothing(workspace, model):
    for file in model.glob("tokenizer*"):
        file.unlink()
    status, output = workspace.launch_here()
    assert (status, (workspace.path / "outputs").exists()) == (2, False)
    assert "tokenizer" in output


def failure_before_step_1(workspace, *settings):
    run = workspace.train(*settings)
    assert (run.status(), run.metrics.read(), workspace.reward_calls()) == ("failed", [], 0)
    assert list(run.path.rglob("*.safetensors")) == []
    return run.record()["error"]


def let_the_sampler_see(last_tokens, monkeypatch):
    start_decoding = sampler.start_decoding

    def on_cut_prompts(model, prompts, paths, pasts):
        return start_decoding(model, [prompt[-last_tokens:] for prompt in prompts], paths, pasts)

    monkeypatch.setattr(sampler, "start_decoding", on_cut_prompts)


@pytest.mark.parametrize("steps", [0, 1])
def test_a_sampler_that_disagrees_stops_the_run(workspace, monkeypatch, steps):
    let_the_sampler_see(1, monkeypatch)
    assert "The sampler's log-probabilities differ" in failure_before_step_1(workspace, f"train.steps={steps}")


def test_a_loss_that_disagrees_stops_the_run(workspace, monkeypatch):
    logprobs = engine.LocalEngine.logprobs

    def without_first_token(self, rollouts, temperature):
        return logprobs(self, [replace(r, prompt_ids=r.prompt_ids[1:]) for r in rollouts], temperature)

    monkeypatch.setattr(engine.LocalEngine, "logprobs", without_first_token)
    assert "The loss's log-probabilities differ" in failure_before_step_1(workspace)


def test_a_sampler_that_sees_only_32_keys_stops_the_run(workspace, monkeypatch):
    let_the_sampler_see(32, monkeypatch)
    assert "The sampler's log-probabilities differ" in failure_before_step_1(workspace, "train.max_response_tokens=99")


def test_in_bfloat16_a_difference_as_small_as_a_lost_attention_layers_stops_the_run(workspace, monkeypatch):
    """Zeroing one of SmolLM2's attention layers moves its log-probabilities by 0.15 or more."""
    logprobs = engine.LocalEngine.logprobs
    monkeypatch.setattr(engine.LocalEngine, "logprobs", lambda *given: [value - 0.15 for value in logprobs(*given)])
    with pretend_gpu():
        assert "The loss's log-probabilities differ" in failure_before_step_1(workspace)


def test_a_sampler_that_ignores_the_temperature_stops_the_run(workspace, monkeypatch):
    sampler = engine.LocalEngine.sampler
    monkeypatch.setattr(engine.LocalEngine, "sampler", lambda self, given: sampler(self, replace(given, temperature=1)))
    assert "The sampler's log-probabilities differ" in failure_before_step_1(workspace, "train.temperature=0.6")


def test_a_sampler_that_falls_behind_later_is_logged_and_warned_of(workspace, monkeypatch):
    update = engine.LocalEngine.update

    def as_if_sure_of_each_token(self, rollouts, advantages):
        return update(self, [replace(r, sampler_logprobs=[0.0] * len(r.response_ids)) for r in rollouts], advantages)

    right = workspace.train(*SHORT)
    monkeypatch.setattr(engine.LocalEngine, "update", as_if_sure_of_each_token)
    wrong = workspace.train(*SHORT, "seed=1")
    assert right.metrics.read()[0]["sampler_gap"] < 1e-6 < 0.5 < wrong.metrics.read()[0]["sampler_gap"]
    assert ["sampler" in " ".join(run.record().get("warnings", [])) for run in (right, wrong)] == [False, True]


def test_a_model_that_would_not_load_after_a_save_stops_the_run(workspace, monkeypatch):
    save = Policy.save
    monkeypatch.setattr(Policy, "save", lambda self, to: [save(self, to), (to / "model.safetensors").write_text("")])
    assert "cannot be saved and loaded" in failure_before_step_1(workspace)
