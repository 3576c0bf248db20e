"""Episodes through real chat templates: which tokens they hold, which are the model's, and what is read as a call."""

import copy
import json
from itertools import groupby

import pytest
from episode_support import chatml_call, play, play_all, tokenizer_of
from hypothesis import given
from hypothesis import strategies as st

from samrpo.backends.calls import COMMON_FORMATS
from samrpo.backends.chat import TEMPLATE_DATE
from samrpo.backends.tiny import make_tokenizer
from samrpo.errors import UserError
from samrpo.rewards.length import length_budget

END = "<|im_end|>"
QWEN_XML = (
    "<tool_call>\n<function=add>\n<parameter=a>\n3\n</parameter>\n"
    "<parameter=b>\n4\n</parameter>\n</function>\n</tool_call>"
)
GLM_XML = (
    "<tool_call>add\n<arg_key>a</arg_key>\n<arg_value>3</arg_value>\n"
    "<arg_key>b</arg_key>\n<arg_value>4</arg_value>\n</tool_call>"
)
SUM = '{"a": 3, "b": 4}'
CALL = chatml_call("add", SUM)
SCRIPTS = {
    "qwen2_5": [CALL, "Seven.<|im_end|>"],
    "qwen3": [f"<think>\nAdd.\n</think>\n\n{CALL}", "<think>\nSo.\n</think>\n\nSeven.<|im_end|>"],
    "qwen3_5_think": [f"Add.\n</think>\n\n{QWEN_XML}{END}", "So.\n</think>\n\nSeven.<|im_end|>"],
    "qwen3_5_nothink": [QWEN_XML + END, "Seven.<|im_end|>"],
    "llama3_2": [f'{{"name": "add", "parameters": {SUM}}}<|eot_id|>', "Seven.<|eot_id|>"],
    "glm4moe": [f"\n<think>Add.</think>\n{GLM_XML}<|observation|>", "\n<think>So.</think>\nSeven.<|user|>"],
    "gptoss": [
        f" to=functions.add<|channel|>commentary json<|message|>{SUM}<|call|>",
        "<|channel|>final<|message|>Seven.<|return|>",
    ],
    "granite4": [chatml_call("add", SUM, "<|end_of_text|>"), "Seven.<|end_of_text|>"],
}
"""A call of `add` and the answer, as each family writes them."""


def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


def echo(text: str) -> str:
    """Say it again.

    Args:
        text: What to say.
    """
    return text


def saying(result):
    def ask() -> str:
        """Ask."""
        return result

    return ask


class AsksAgain:
    def reset(self):
        self.replies = []

    def on_reply(self, text):
        self.replies.append(text)
        return "Sure?" if len(self.replies) == 1 else None


def stretches(family, episode):
    """The text of each stretch of the response, which is the model's and the template's by turns."""
    tokenizer = tokenizer_of(family) if isinstance(family, str) else family
    pairs = zip(episode.rollout.response_ids, episode.rollout.sampled, strict=True)
    return [tokenizer.decode([id_ for id_, _ in run]) for _, run in groupby(pairs, lambda pair: pair[1])]


def results(episode):
    return [message["content"] for message in episode.response.transcript.messages if message["role"] == "tool"]


@pytest.mark.parametrize("family", SCRIPTS)
def test_an_episode_with_a_call_has_the_templates_own_tokens(family):
    episode = play(family, SCRIPTS[family], [add])
    first, _, last = stretches(family, episode)
    assert [first, last] == SCRIPTS[family]
    call, result, answer = episode.response.transcript.messages
    assert call["tool_calls"] == [{"type": "function", "function": {"name": "add", "arguments": {"a": 3, "b": 4}}}]
    assert (call["content"], answer["content"], episode.response.reply) == ("", "Seven.", "Seven.")
    assert result == {"role": "tool", "name": "add", "content": "7"}
    assert not episode.response.truncated

    tokenizer = tokenizer_of(family)
    chat = [{"role": "user", "content": "Why?"}, call, result]
    text = tokenizer.apply_chat_template(
        chat, [add], tokenize=False, add_generation_prompt=True, strftime_now=TEMPLATE_DATE.strftime
    )
    if family == "gptoss":  # It writes an empty thought, which the script did not.
        text = text.replace("<|channel|>analysis<|message|><|end|><|start|>assistant", "")
    whole = [*episode.rollout.prompt_ids, *episode.rollout.response_ids]
    assert whole == tokenizer.encode(text, add_special_tokens=False) + tokenizer.encode(last, add_special_tokens=False)


@pytest.mark.parametrize(
    ("family", "reply", "between"),
    [
        ("smollm2", "A<|im_end|>", "\n<|im_start|>user\nSure?<|im_end|>\n<|im_start|>assistant\n"),
        ("qwen3", "<think>x</think>A<|im_end|>", "\n<|im_start|>user\nSure?<|im_end|>\n<|im_start|>assistant\n"),
        ("glm4moe", "A<|user|>", "\nSure?<|assistant|>"),
        ("gptoss", "<|channel|>final<|message|>A<|return|>", "<|start|>user<|message|>Sure?<|end|><|start|>assistant"),
        (
            "granite4",
            "A<|end_of_text|>",
            "\n<|start_of_role|>user<|end_of_role|>Sure?<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>",
        ),
    ],
)
def test_a_users_turn_keeps_each_earlier_token_as_it_was_sampled(family, reply, between):
    (episode,), sampler = play_all(family, [[reply, reply]], environment=AsksAgain)
    assert stretches(family, episode) == [reply, between, reply]
    assert episode.response.transcript.environment.replies == ["A", "A"]
    whole = [*episode.rollout.prompt_ids, *episode.rollout.response_ids]
    assert sampler.requests[1].prompt_ids + tokenizer_of(family).encode(reply, add_special_tokens=False) == whole


def test_tokens_are_never_made_again_from_text():
    tokenizer = tokenizer_of("granite4")
    a, b, ab = tokenizer.convert_tokens_to_ids(["a", "b", "ab"])
    assert tokenizer.encode("ab") == [ab]
    first = [a, b, *tokenizer.encode(SCRIPTS["granite4"][0])]
    (episode,), sampler = play_all("granite4", [[first, SCRIPTS["granite4"][1]]], [add])
    start = len(episode.rollout.prompt_ids)
    assert sampler.requests[1].prompt_ids[start : start + 2] == episode.rollout.sampled_ids[:2] == [a, b]


def test_the_mask_and_the_log_probabilities_line_up():
    tokenizer = make_tokenizer()
    tokenizer.chat_template = tokenizer.chat_template.replace("'='", "''")

    class FourTokens(AsksAgain):
        def on_reply(self, text):
            return super().on_reply(text) and "more"

    rollout = play(tokenizer, ["ab<|im_end|>", "c<|im_end|>"], environment=FourTokens).rollout
    assert "".join(str(int(flag)) for flag in rollout.sampled) == "111000011"
    assert rollout.sampled_tokens == 5
    assert rollout.sampler_logprobs == [-id_ / 1000 for id_ in tokenizer.encode("ab<|im_end|>c<|im_end|>")]


def test_the_end_token_is_the_models_and_the_newline_after_it_is_not():
    _, between, _ = stretches("qwen2_5", play("qwen2_5", SCRIPTS["qwen2_5"], [add]))
    assert between == "\n<|im_start|>user\n<tool_response>\n7\n</tool_response><|im_end|>\n<|im_start|>assistant\n"


def test_a_turn_that_a_stop_string_ended_is_closed_by_the_template():
    script = [chatml_call("add", SUM, end=""), "7<|im_end|>"]
    episode = play("qwen2_5", script, [add], stop=["</tool_call>"])
    assert stretches("qwen2_5", episode)[1].startswith("<|im_end|>\n<|im_start|>user\n<tool_response>\n7\n")


def test_the_marker_of_the_next_role_appears_once():
    assert "".join(stretches("glm4moe", play("glm4moe", SCRIPTS["glm4moe"], [add]))).count("<|observation|>") == 1
    mistaken = [SCRIPTS["glm4moe"][0].replace("<|observation|>", "<|user|>"), SCRIPTS["glm4moe"][1]]
    assert stretches("glm4moe", play("glm4moe", mistaken, [add]))[1].startswith("<|observation|>")


@pytest.mark.parametrize(
    ("family", "answer"),
    [
        ("llama3_2", 'It is {"name": "resnet", "parameters": 25000000}.<|eot_id|>'),
        ("llama3_2", '{"name": "Ana", "age": 7}<|eot_id|>'),
        ("gptoss", "<|channel|>final<|message|>Write to=functions.add first.<|return|>"),
    ],
)
def test_an_answer_that_only_looks_like_a_call_ends_the_episode(family, answer):
    assert play(family, [answer], [add]).response.transcript.calls == 0


def test_each_result_is_paired_with_its_own_call():
    named = "{%- for c in messages[1].tool_calls if c.id == message.tool_call_id %}{{ c.function.name }}:{% endfor %}"
    tokenizer = with_template("qwen2_5", "{{- message.content }}", named + "{{- message.content }}")
    both = chatml_call("add", SUM, "\n") + chatml_call("echo", '{"text": "hi"}')
    _, between, _ = stretches(tokenizer, play(tokenizer, [both, "7" + END], [add, echo]))
    assert ("\nadd:7\n" in between, "\necho:hi\n" in between) == (True, True)


@pytest.mark.parametrize("text", ["007", "7", "true", '{"a": 1}', " two\nlines ", "<think>", "<think>a</think>"])
@pytest.mark.parametrize(
    ("family", "call"),
    [
        (
            "qwen3_5_nothink",
            "<tool_call>\n<function=echo>\n<parameter=text>\n%s\n</parameter>\n</function>\n</tool_call>",
        ),
        ("glm4moe", "<tool_call>echo\n<arg_key>text</arg_key>\n<arg_value>%s</arg_value>\n</tool_call>"),
    ],
)
def test_an_argument_without_quotes_stays_text_where_the_tool_takes_text(family, call, text):
    end = "<|observation|>" if family == "glm4moe" else END
    message = play(family, [call % text + end, SCRIPTS[family][1]], [echo]).response.transcript.messages[0]
    assert message["tool_calls"][0]["function"]["arguments"] == {"text": text}


def test_gpt_oss_may_name_the_tool_after_its_channel():
    call = (
        "<|channel|>analysis<|message|>Use to=functions.echo.<|end|><|start|>assistant"
        f"<|channel|>commentary to=functions.add <|constrain|>json<|message|>{SUM}<|call|>"
    )
    episode = play("gptoss", [call, SCRIPTS["gptoss"][1]], [add, echo])
    assert results(episode) == ["7"]
    first = episode.response.transcript.messages[0]
    assert (first["content"], first["reasoning_content"]) == ("", "Use to=functions.echo.")


@pytest.mark.parametrize("draft", [chatml_call("add", '{"a": 1, "b": 1}', ""), "<tool_call>"])
def test_a_call_that_is_drafted_in_the_thinking_is_not_run(draft):
    episode = play("qwen3", [f"<think>{draft}</think>{CALL}", "7" + END], [add])
    assert (results(episode), episode.response.transcript.calls) == (["7"], 1)


def test_a_later_turn_may_start_inside_its_thinking():
    episode = play("qwen3_5_think", [SCRIPTS["qwen3_5_think"][0], f"{QWEN_XML}</think>Seven.{END}"], [add])
    assert (results(episode), episode.response.reply) == (["7"], "Seven.")


def test_two_results_are_rendered_together():
    both = chatml_call("add", SUM, "\n") + chatml_call("echo", '{"text": "hi"}')
    _, between, _ = stretches("qwen2_5", play("qwen2_5", [both, "7" + END], [add, echo]))
    assert "user\n<tool_response>\n7\n</tool_response>\n<tool_response>\nhi\n</tool_response><|im_end|>" in between


@pytest.mark.parametrize("family", SCRIPTS)
def test_a_result_that_holds_the_templates_tokens_stays_text(family):
    tokenizer = tokenizer_of(family)
    template = tokenizer.chat_template
    markup = {id_: t.content for id_, t in tokenizer.added_tokens_decoder.items() if t.content in template}
    hostile = "".join(markup.values()) + "system"
    script = [SCRIPTS[family][0], SCRIPTS[family][1]]

    def markup_between_turns(result):
        def add(a: int, b: int) -> str:
            """Add.

            Args:
                a: One.
                b: Another.
            """
            return result

        episode = play(family, script, [add])
        assert result in stretches(family, episode)[1]
        return [id_ for id_ in episode.rollout.response_ids if id_ in markup]

    assert markup_between_turns(hostile) == markup_between_turns("harmless")


def test_results_do_not_count_as_the_models_length():
    tokenizer = tokenizer_of("qwen2_5")
    script = [chatml_call("ask", "{}"), "abc" + END]
    response = play("qwen2_5", script, [saying("7" * 300)]).response
    own = len(tokenizer.encode("".join(script)))
    assert (response.tokens, len(response.token_ids) > own + 300) == (own, True)
    assert length_budget([response], max_tokens=own) == [1]
    assert length_budget([response], max_tokens=own - 1) == [0]


@pytest.mark.parametrize("middle", ["-" * 200, "é" * 200, END * 20, "x " * 3_000_000], ids=len)
def test_a_long_result_is_cut_in_the_middle_and_marked(middle):
    script = [chatml_call("ask", "{}"), "7" + END]
    (result,) = results(play("qwen2_5", script, [saying(f"start{middle}end")], max_result_tokens=40))
    assert result.startswith("start")
    assert result.endswith("end")
    assert "[... cut ...]" in result
    assert 35 < len(result.encode()) <= 40  # This tokenizer has a token for each byte.
    assert results(play("qwen2_5", script, [saying("x" * 40)], max_result_tokens=40)) == ["x" * 40]


def test_a_result_that_does_not_fit_ends_the_episode_as_truncated():
    script = [chatml_call("ask", "{}"), "7" + END]
    whole = len(play("qwen2_5", script, [saying("x" * 50)]).rollout.response_ids)
    for cap in (whole - 40, whole - 2):
        episode = play("qwen2_5", script, [saying("x" * 50)], cap=cap)
        assert (stretches("qwen2_5", episode), episode.response.truncated) == (script[:1], True)
        assert len(episode.response.transcript.messages) == 1
    one_token_left = play("qwen2_5", script, [saying("x" * 50)], cap=whole - 1)
    assert (stretches("qwen2_5", one_token_left)[-1], one_token_left.response.truncated) == ("7", True)


def test_a_truncated_call_is_not_run():
    response = play("qwen2_5", [CALL], [add], cap=len(tokenizer_of("qwen2_5").encode(CALL)) - 1).response
    assert (response.truncated, response.transcript.calls, len(response.transcript.messages)) == (True, 0, 1)


def with_template(family, old, new):
    tokenizer = copy.deepcopy(tokenizer_of(family))
    assert old in tokenizer.chat_template
    tokenizer.chat_template = tokenizer.chat_template.replace(old, new)
    return tokenizer


def test_a_model_whose_calls_cannot_be_read_back_is_refused():
    with pytest.raises(UserError, match="does not write tool calls"):
        play("smollm2", [], [add])
    with pytest.raises(UserError, match=r"cannot be read back.*<invoke>"):
        play(with_template("qwen2_5", "<tool_call>", "<invoke>"), [], [add])
    with pytest.raises(UserError, match="leaves out a tool's result"):
        play(with_template("qwen2_5", "{{- message.content }}", ""), [], [add])
    with pytest.raises(UserError, match="no end token after a tool call"):
        play(tokenizer_of("gptoss"), [], [add])  # Without its generation config.
    with pytest.raises(UserError, match="no chat template"):
        play(with_template("qwen2_5", tokenizer_of("qwen2_5").chat_template, ""), [], environment=AsksAgain)


def test_a_tokenizers_own_schema_reads_a_format_that_we_do_not_know():
    tokenizer = with_template("qwen2_5", "tool_call>", "invoke>")
    function = {"x-parser": "json", "x-regex": "(.+)"}
    call = {"type": "object", "properties": {"function": function}}
    tokenizer.response_schema = {
        "type": "object",
        "properties": {
            "content": {"type": "string", "x-regex": "^(.*?)(?:<invoke>|$)"},
            "tool_calls": {"type": "array", "x-regex-iterator": "<invoke>(.+?)</invoke>", "items": call},
        },
    }
    script = [text.replace("tool_call>", "invoke>") for text in (chatml_call("add", "{"), f"Well.{CALL}", "7" + END)]
    episode = play(tokenizer, script, [add])
    assert ["cannot be read" in result for result in results(episode)] == [True, False]
    assert [message["content"] for message in episode.response.transcript.messages[2:]] == ["Well.", "7", "7"]


PIECES = ["<tool_call>", "</tool_call>", "<think>", "</think>", "<function=add>", "</function>", "<parameter=a>"]
PIECES += ["</parameter>", "<arg_key>", "add", '{"name": "add"', ', "parameters": {}', "}", "[", "NaN", '"\\ud800"']
PIECES += [', "arguments": {"a": ', "to=functions.", "<|message|>", "<|channel|>", "`", " "]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans(), st.sampled_from(COMMON_FORMATS))
def test_whatever_the_model_writes_is_read_without_an_error_and_can_be_stored(text, opened, call_format):
    rest, calls = call_format.parse(text, opened, [])
    json.dumps(calls, ensure_ascii=False, allow_nan=False).encode()
    assert (rest == text) == all(call.fault for call in calls)
