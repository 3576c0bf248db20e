import pytest
from tokenizers.processors import TemplateProcessing

from samrpo.backends.chat import ChatFormat
from samrpo.backends.tiny import make_tokenizer
from samrpo.config import TaskConfig
from samrpo.errors import UserError
from samrpo.records import Problem

ROLES = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
QUESTION = Problem("Why?")


def chat_format(template, **task):
    tokenizer = make_tokenizer()
    tokenizer.chat_template = template
    return ChatFormat(tokenizer, TaskConfig(name="task", objectives={}, **task), end_ids={2, 9})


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


def test_the_instruction_joins_plain_prompts_and_the_system_prompt_yields_to_the_datas():
    chat = chat_format(ROLES, system_prompt="Be kind.", instruction="Be brief.")
    user, system = {"role": "user", "content": "Why?"}, {"role": "system", "content": "Mine."}
    assert chat.render(QUESTION) == "system: Be kind.;user: Why? Be brief.;"
    assert chat.render(Problem([user])) == "system: Be kind.;user: Why?;"
    assert chat.render(Problem([system, user])) == "system: Mine.;user: Why?;"


@pytest.mark.parametrize(("ending", "opened"), [("<think>\n", True), ("", False)])
def test_a_template_that_opens_the_think_block_is_noticed(ending, opened):
    (response,) = chat_format(ROLES + ending).decode(Problem("Use <think>"), [[5]])
    assert response.think_opened is opened


def test_a_template_that_refuses_names_the_problem():
    chat = chat_format("{{ raise_exception('System role not supported') }}")
    with pytest.raises(UserError, match=r"line 7.*System role.*task.system_prompt=null"):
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
