"""What is thinking and what is the reply, for rewards and for stop strings."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import small_policy

from samrpo import thinking
from samrpo.backends.chat import ChatFormat
from samrpo.backends.local import sampler
from samrpo.backends.sampler import Request, run_batch
from samrpo.backends.sampling import Sampling
from samrpo.backends.stops import Stops
from samrpo.backends.tiny import make_tokenizer
from samrpo.backends.verl.sampler import VerlSampler
from samrpo.config import TaskConfig
from samrpo.records import Problem, Response

MARKS = thinking.TAGS | thinking.CONTROL_TOKENS | thinking.CHANNELS
PROGRAM = "```python\nprint('<think>a</think>', '</think>')\n```"


def reply(text, **fields):
    return Response(Problem(""), text, **fields).reply


@pytest.mark.parametrize(("opening", "closing"), MARKS.items())
def test_every_familys_thinking_is_taken_away(opening, closing):
    assert reply(f"{opening}No.{closing}\n\nYes.") == reply(f"No.{closing}Yes.", think_opened=True) == "Yes."
    assert reply(f"{opening}No.", truncated=True) == reply("No.", truncated=True, think_opened=True) == ""
    assert reply(f"{opening}Yes.") == f"{opening}Yes."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  No thinking.\n", "  No thinking.\n"),
        ("The prompt opened it.</think>Yes.", "Yes."),
        ("A <think>no</think> B <think>no</think> C", "A\nB\nC"),
        ("<think>I use <think> and [/THINK].</think>Yes.", "Yes."),
        ("<think>No.</think>Go away.</think>Hello.", "Go away.</think>Hello."),
        ("<think>No.</think>The tag <think> opens it.", "The tag <think> opens it."),
        ("Write `<think>` and then `</think>`.", "Write `<think>` and then `</think>`."),
        (PROGRAM, PROGRAM),
        ("<think>The form is <think>...</think><answer>number</answer>. So 42.</think>Yes.", "Yes."),
        ("<think><think></think>Yes.", "Yes."),
        (f"<think>```</think>{PROGRAM}", PROGRAM),
        ("My final analysis.<|end|>", "My final analysis.<|end|>"),
    ],
)
def test_reply(text, expected):
    assert reply(text) == expected


@given(st.lists(st.sampled_from([*MARKS, *MARKS.values(), "`", "```", "\n", "a"])).map("".join), st.booleans())
def test_the_parts_add_up_to_the_text(text, opened):
    assert "".join(part.written for part in thinking.split(text, opened)) == text


def open_builtin(tokenizer, script, sampling, monkeypatch):
    tokens = iter(script)
    monkeypatch.setattr(
        sampler, "choose_tokens", lambda *_: (torch.tensor([next(tokens)]), torch.tensor([-1.0]), torch.zeros(1))
    )
    return sampler.BuiltinSampler(small_policy(), 1000).open(sampling)


def open_verl(tokenizer, script, sampling, monkeypatch):
    async def generate(_, prompt_ids, sampling_params):
        """Write on from the prompt, and stop as vLLM does: at any stop string in the new text."""
        ids = []
        for token in script[len(prompt_ids) - 1 :][: sampling_params["max_tokens"]]:
            ids.append(token)
            if any(stop in tokenizer.decode(ids) for stop in sampling_params.get("stop", ())):
                break
        return SimpleNamespace(token_ids=ids, log_probs=[-1.0] * len(ids), stop_reason="completed")

    settings = SimpleNamespace(top_p=1, top_k=-1, full_determinism=False, max_num_seqs=1)
    stops = Stops(tokenizer, {tokenizer.eos_token_id}, sampling)
    return VerlSampler(SimpleNamespace(generate=generate), 1, settings, stops)


@pytest.mark.parametrize("open_sampler", [open_builtin, open_verl])
@pytest.mark.parametrize(
    ("stop", "opened", "kept", "rest", "truncated"),
    [
        ("</answer>", False, "<think>Use </answer>.</think><answer>7</answer>", " And</answer>", False),
        ("</answer>", True, "Use </answer>, </answer>.</think><answer>7</answer>", " And", False),
        ("</answer>", False, "<answer>7</answer>", "</think>", False),
        ("</answer>", True, "Use </answer>.</think>7<|im_end|>", "", False),
        ("</answer>", True, "Use </answer>" + "." * 35, "</think>", True),
        ("</answer>", True, "." * 39 + "</answer>", "</think>", True),
        ("\nQ:", False, "[THINK]\nQ: Why?[/THINK]7\nQ:", " Next", False),
        ("</think>", False, "<think>So.</think>", "7", False),
    ],
)
def test_a_stop_string_counts_only_in_the_reply(monkeypatch, open_sampler, stop, opened, kept, rest, truncated):
    tokenizer = make_tokenizer()
    sampling = Sampling(1, 40, 1.0, logprobs=True, stop=(stop,))
    opening = open_sampler(tokenizer, tokenizer.encode(kept + rest), sampling, monkeypatch)
    (rollout,) = run_batch(opening, lambda sampler, row: sampler(Request(row, [5], 40, 0, 0, opened)), 1)
    assert (rollout.prompt_ids, tokenizer.decode(rollout.response_ids)) == ([5], kept)
    assert len(rollout.sampler_logprobs) == len(rollout.response_ids)

    tokenizer.chat_template = "Why?<think>" if opened else "Why?"
    task = TaskConfig(name="task", objectives={})
    chat = ChatFormat(tokenizer, task, {tokenizer.eos_token_id}, stop=[stop], include_stop=True)
    (response,) = chat.decode(Problem("Why?"), [rollout.response_ids])
    assert (response.text, response.truncated) == (kept.removesuffix("<|im_end|>"), truncated)


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("<answer>7</answer>", "<answer>7</answer>"),
        ("7</answer>", "7"),
        ("<think>\nQ:</think>7\nQ:", "<think>\nQ:</think>7"),
    ],
)
def test_by_default_a_stop_string_stays_only_if_it_closes_a_tag(written, seen):
    chat = ChatFormat(make_tokenizer(), TaskConfig(name="task", objectives={}), {1}, stop=["</answer>", "\nQ:"])
    assert chat.decode(Problem("Why?"), [chat.tokenizer.encode(written)])[0].text == seen


@pytest.mark.parametrize(
    ("stop", "written", "seen"),
    [
        ("\nUser:", "It is 17.\nUser: 40+2?\nAssistant: 42", "It is 17."),
        ("\n\n", "No.\n\nYes.</think>\n\n42\n\nMore.", "42"),
        ("</answer>", "Use <think> </think>, then </answer>.</think><answer>42</answer>.", "<answer>42</answer>"),
    ],
)
def test_the_reply_after_opened_thinking_ends_at_its_stop_string(stop, written, seen):
    chat = ChatFormat(make_tokenizer(), TaskConfig(name="task", objectives={}), {1}, stop=[stop])
    problem = Problem([{"role": "user", "content": "?"}, {"role": "assistant", "content": "<think>"}])
    (response,) = chat.decode(problem, [[*chat.tokenizer.encode(written), 1]])
    assert response.reply == seen
