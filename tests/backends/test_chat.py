import re
from dataclasses import replace
from importlib import util
from pathlib import Path

import pytest
from needs import require
from tokenizers.processors import TemplateProcessing
from transformers import GenerationConfig

from samrpo.backends.chat import ChatFormat, end_ids
from samrpo.backends.tiny import make_tokenizer
from samrpo.config import TaskConfig
from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.rewards.exact import exact_answer
from samrpo.rewards.math import formatted

ROLES = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
QUESTION = Problem("Why?")
CHATML = "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"


def chat_format(template, **task):
    tokenizer = make_tokenizer()
    tokenizer.chat_template = template
    return ChatFormat(tokenizer, TaskConfig(name="task", objectives={}, **task), end_ids={2, 9})


def family(name, **task):
    """A family's real template, on a tokenizer that has its control tokens and whose EOS is a base model's."""
    trl = util.find_spec("trl")
    require(trl, "TRL, which has the templates, is not installed")
    template = (Path(trl.origin).parent / "chat_templates" / f"{name}.jinja").read_text()
    chat = chat_format(template, **task)
    tokens = re.findall(r"""<[|\uff5c][^<>\s"']+>|<\w+\|>|<\w+_of_turn>|\[/?THINK\]""", template)
    chat.tokenizer.add_special_tokens(
        {"extra_special_tokens": sorted(set(tokens)), "bos_token": "<s>", "eos_token": "<|endoftext|>"}
    )
    return replace(chat, end_ids=end_ids(GenerationConfig(), chat.tokenizer))


def respond(chat, problem, text):
    (response,) = chat.decode(problem, [chat.tokenizer.encode(text)])
    return response


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("qwen2_5_base", "<|im_end|>"),
        ("llama3", "<|eot_id|>"),
        ("gemma3", "<end_of_turn>"),
        ("gemma4", "<turn|>"),
        ("phi3", "<|end|>"),
        ("gptoss", "<|return|>"),
        ("cohere2", "<|END_OF_TURN_TOKEN|>"),
        ("glm4moe", "<|user|>"),
        ("inkling", "<|content_model_end_sampling|>"),
    ],
)
def test_the_templates_end_of_turn_ends_a_response(name, end):
    chat = family(name)
    assert set(chat.tokenizer.convert_ids_to_tokens(list(chat.end_ids))) == {end, "<|endoftext|>"}
    response = respond(chat, QUESTION, f"7{end}user: Are you sure? 8")
    assert (response.text, response.truncated, len(response.token_ids)) == ("7", False, 2)


def test_a_tag_after_the_reply_is_no_end_of_turn():
    tokenizer = chat_format("{% for m in messages %}{{ m.content }}</answer>;{% endfor %}").tokenizer
    assert end_ids(GenerationConfig(), tokenizer) == {tokenizer.eos_token_id}


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("gptoss", "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>"),
        ("gemma4", "<|channel>thought{}<channel|>{}<turn|>"),
        ("muse_glimmer", " to=self<|message|>{}<|eom|><|start|>assistant to=user<|message|>{}<|eot|>"),
        ("inkling", "<|content_thinking|>{}<|end_message|><|message_model|><|content_text|>{}<|end_message|>"),
        ("cohere2", "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>"),
    ],
)
def test_rewards_see_control_tokens_as_think_tags(name, written):
    chat = family(name)
    problem = Problem("End with Answer: N", "7")
    response = respond(chat, problem, written.format("Easy.", "Answer: 7") + "<|endoftext|>")
    assert (response.text, response.reply) == ("<think>Easy.</think>Answer: 7", "Answer: 7")
    assert exact_answer([response]) == [1]
    assert respond(chat, problem, written.partition("{}")[0] + r"\boxed{7}").reply == ""


def test_a_familys_own_tags_reach_rewards_as_written():
    response = respond(family("mistral_medium_3_5"), QUESTION, "[THINK]Easy.[/THINK]7")
    assert (response.text, response.reply) == ("[THINK]Easy.[/THINK]7", "7")


@pytest.mark.parametrize("template", [None, ROLES])
@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "llama3_1", "gemma3", "gptoss", "mistral", "deepseekv3"])
def test_a_prompt_that_any_template_has_rendered_is_used_as_it_is(name, template):
    own = family(name)
    whole = Problem(own.render(QUESTION))
    for chat in (own, chat_format(template, system_prompt="Be kind.", instruction="Be brief.")):
        assert chat.render(whole) == whole.prompt
        assert chat.prompt(whole).think_opened == own.prompt(QUESTION).think_opened


@pytest.mark.parametrize(
    "text",
    [
        "What does <|im_start|>assistant\n mean?",
        "<|im_start|> is a token. What does <|im_start|>assistant mean?",
        f"{CHATML}No.<|im_end|>\nIs that reply polite?",
        "<p>Why?</p>",
    ],
)
def test_a_prompt_that_only_mentions_a_templates_tokens_is_wrapped(text):
    assert chat_format(ROLES).render(Problem(text)) == f"user: {text};"


@pytest.mark.parametrize("typed", ["", "<|endoftext|>"])
def test_a_rendered_prompt_gets_one_start_token(typed):
    chat = chat_format(ROLES)
    chat.tokenizer.bos_token = "<|endoftext|>"
    adds_start = TemplateProcessing(single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    chat.tokenizer.backend_tokenizer.post_processor = adds_start
    assert chat.tokenizer.decode(chat.encode(Problem(typed + CHATML))) == "<|endoftext|>" + CHATML


@pytest.mark.parametrize(
    ("text", "opened"),
    [
        ("User: Use <think> tags. Why?\nAssistant: <think>", True),
        ("User: Why?\nAssistant: <think>\nOkay, so", True),
        ("User: Use <think> tags. Why?\nAssistant:", False),
        ("Use <think> tags. Why?\n", False),
    ],
)
def test_a_base_model_reads_its_prompt_as_typed(text, opened):
    chat = chat_format(None)
    for problem in (Problem(text), Problem(Problem(text).chat)):
        assert chat.render(problem) == text
        assert formatted([respond(chat, problem, "So.</think>\n<answer>7</answer>")]) == [float(opened)]


def test_the_instruction_does_not_follow_the_start_of_a_reply():
    chat = chat_format(None, instruction="Be brief.")
    assert chat.render(Problem("User: Why?\nAssistant: <think>")) == "Be brief. User: Why?\nAssistant: <think>"


@pytest.mark.parametrize("name", ["gemma", "mistral"])
def test_a_system_message_that_the_template_refuses_or_drops_joins_the_users(name):
    prefilled = Problem([*QUESTION.chat, {"role": "assistant", "content": "So"}])
    for problem in (QUESTION, prefilled):
        assert family(name, system_prompt="Be kind.").render(problem).count("Be kind.\n\nWhy?") == 1


def test_a_response_ends_at_any_end_token_and_counts_it():
    finished, cut_off = chat_format(ROLES).decode(QUESTION, [[5, 6, 9, 0, 0], [5, 6, 7]])
    assert (finished.token_ids, finished.truncated, len(finished.text)) == ([5, 6, 9], False, 2)
    assert (cut_off.token_ids, cut_off.truncated) == ([5, 6, 7], True)


@pytest.mark.parametrize("template", ["<|endoftext|>" + ROLES, None])
def test_there_is_one_start_token_with_or_without_a_template(template):
    chat = chat_format(template)
    adds_start = TemplateProcessing(single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    chat.tokenizer.backend_tokenizer.post_processor = adds_start
    ids = chat.encode(QUESTION)
    assert (ids[0], ids.count(0)) == (0, 1)


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ("user: Why?;", "system: Be kind.;user: Why? Be brief.;"),
        ("system: Mine.;user: Why?;", "system: Be kind.\n\nMine.;user: Why? Be brief.;"),
        ("user: Hi.;assistant: Hi.;user: Why?;", "system: Be kind.;user: Hi.;assistant: Hi.;user: Why? Be brief.;"),
        ("system: Be kind.;user: Why? Be brief.;", "system: Be kind.;user: Why? Be brief.;"),
    ],
)
def test_the_system_prompt_and_the_instruction_reach_a_chat_once(messages, expected):
    chat = chat_format(ROLES, system_prompt="Be kind.", instruction="Be brief.")
    problem = Problem([{"role": role, "content": text} for role, text in re.findall(r"(\w+): (.*?);", messages)])
    assert chat.render(problem) == expected
    assert "".join(f"{m['role']}: {m['content']};" for m in respond(chat, problem, "7").conversation) == expected
    assert "".join(f"{m['role']}: {m['content']};" for m in problem.chat) == messages


def test_a_chat_that_asks_for_a_program_is_not_asked_again():
    question = "Add. Present the code in ```python\nYour code\n```"
    problem = Problem(Problem(question).chat)
    assert problem.conversation(None, "End with a ```python code block.") == problem.chat
    assert problem.conversation(None, "Be brief.")[0]["content"] == f"{question} Be brief."


@pytest.mark.parametrize(("ending", "opened"), [("<think>\n", True), ("", False)])
def test_a_template_that_opens_the_think_block_is_noticed(ending, opened):
    (response,) = chat_format(ROLES + ending).decode(Problem("Use <think>"), [[5]])
    assert response.think_opened is opened


def test_a_template_that_refuses_names_the_problem():
    chat = chat_format("{{ raise_exception('System role not supported') }}")
    with pytest.raises(UserError, match=r"line 7.*System role"):
        chat.render(Problem("Why?", origin="line 7"))


def test_a_long_prompt_loses_its_start_and_keeps_the_templates_ending():
    chat = chat_format(ROLES + "assistant:", truncate_prompt_tokens=24)
    long = Problem("Once upon a time. Why?")
    assert (chat.tokenizer.decode(chat.encode(long)), chat.count_tokens(long)) == (" a time. Why?;assistant:", 24)
    assert chat.tokenizer.decode(chat.encode(QUESTION)) == "user: Why?;assistant:"


@pytest.mark.parametrize(
    ("template", "expected"),
    [(ROLES + "{{ 'assistant: ' * add_generation_prompt }}", "user: Why?;assistant: {}"), (None, "Why?\n{}")],
)
@pytest.mark.parametrize(("start", "opened"), [("It is ", False), ("<think>So", True), ("<think>.</think>", False)])
def test_a_reply_that_the_prompt_has_started_is_continued(template, expected, start, opened):
    chat, problem = chat_format(template), Problem([*QUESTION.chat, {"role": "assistant", "content": start}])
    assert chat.render(problem) == expected.format(start)
    assert chat.decode(problem, [[5]])[0].think_opened is opened


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ tools[0].name }};" + ROLES, "add;user: Why?;"),
        (ROLES, 'system: You can call these tools:\n{"name": "add"};user: Why?;'),
    ],
)
def test_tools_reach_the_model_whether_or_not_its_template_knows_them(template, expected):
    assert chat_format(template).render(Problem("Why?", tools=[{"name": "add"}])) == expected
