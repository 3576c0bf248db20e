"""The same scripted episodes, tools and environment class, through our loop and through TRL's GRPOTrainer."""

import copy
import json
import re
from importlib import import_module, util

import pytest
from episode_support import END_TOKENS, chatml_call, play_all, tokenizer_of
from needs import require
from support import small_policy

from samrpo.backends.chat import TEMPLATE_DATE

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:You are using .environment_factory")]

CAP = 600


def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.

    Returns:
        Their sum.
    """
    return a + b


async def repeat(text: str, times: int) -> str:
    """Repeat a text.

    Args:
        text: What to say.
        times: How often.
    """
    return text * times


class Purse:
    def reset(self, row, **_):
        self.coins = 10 + row
        return f" Purse {row} is yours."

    def spend(self, coins: int) -> dict:
        """Spend coins.

        Args:
            coins: How many.
        """
        if coins > self.coins:
            raise ValueError(f"There are only {self.coins}.")
        self.coins -= coins
        return {"left": self.coins}

    def get_reward(self):
        return float(self.coins)


def tagged_json(name, arguments):
    return chatml_call(name, json.dumps(arguments), end="")


def qwen_xml(name, arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def glm_xml(name, arguments):
    pairs = "".join(f"<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n" for key, value in arguments.items())
    return f"<tool_call>{name}\n{pairs}</tool_call>"


def bare_json(name, arguments):
    return json.dumps({"name": name, "parameters": arguments})


def harmony(name, arguments):
    return f" to=functions.{name}<|channel|>commentary json<|message|>{json.dumps(arguments)}"


FAMILIES = {
    # How it writes a call, a turn around its calls, and a turn around its answer.
    "qwen2_5": (tagged_json, "Let me see.\n{}<|im_end|>", "{}<|im_end|>"),
    "qwen3": (tagged_json, "<think>\nHm.\n</think>\n\n{}<|im_end|>", "<think>\nSo.\n</think>\n\n{}<|im_end|>"),
    "qwen3_5_think": (qwen_xml, "Hm.\n</think>\n\n{}<|im_end|>", "So.\n</think>\n\n{}<|im_end|>"),
    "qwen3_5_nothink": (qwen_xml, "{}<|im_end|>", "{}<|im_end|>"),
    "llama3_2": (bare_json, "{}<|eot_id|>", "{}<|eot_id|>"),
    "glm4moe": (glm_xml, "\n<think>Hm.</think>\n{}<|observation|>", "\n<think>So.</think>\n{}<|user|>"),
    "gptoss": (harmony, "{}<|call|>", "<|channel|>final<|message|>{}<|return|>"),
    "granite4": (tagged_json, "{}<|end_of_text|>", "{}<|end_of_text|>"),
}
ONE_CALL_A_TURN = "llama3_2", "gptoss"

ADD = "add", {"a": 3, "b": 4}
SPEND = "spend", {"coins": 4}
EPISODES = {
    # A turn is a list of calls, or an answer.
    "no call": ["Seven."],
    "a function": [[ADD], "Seven."],
    "an async function": [[("repeat", {"text": "né", "times": 2})], "Done."],
    "a method, twice": [[SPEND], [SPEND], "Done."],
    "a tool that raises": [[("spend", {"coins": 99})], "No."],
    "wrong arguments": [[("add", {"a": 3})], "No."],
    "a result that does not fit": [[ADD], [("repeat", {"text": "a1", "times": CAP})]],
    "an answer that does not fit": [[ADD], "a1" * CAP],
    "two calls in a turn": [[SPEND, ADD], "Done."],
}


def written(family, turn):
    call, around_calls, around_answer = FAMILIES[family]
    if isinstance(turn, str):
        return around_answer.format(turn)
    return around_calls.format("\n".join(call(*one) for one in turn))


def ours(family, scripts):
    episodes, _ = play_all(family, scripts, [add, repeat], Purse, cap=CAP)
    return [
        {
            "prompt": list(episode.rollout.prompt_ids),
            "response": episode.rollout.response_ids,
            "mask": episode.rollout.sampled,
            "messages": episode.response.transcript.messages,
            "reward": episode.response.transcript.environment_reward,
        }
        for episode in episodes
    ]


def trls(family, scripts, folder):
    """Return what `ours` does, from the batch that TRL makes for its loss. Only its generation is scripted."""
    require(util.find_spec("trl"), "TRL is not installed: make install EXTRAS=dev,trl")
    script = import_module("integrations.trl_script")
    tokenizer = copy.deepcopy(tokenizer_of(family))
    if family == "granite4":  # TRL does not know its template, whose calls are Qwen's.
        schema = json.dumps(import_module("trl.chat_template_utils").qwen3_schema)
        tokenizer.response_schema = json.loads(schema.replace("im_end", "end_of_text"))
    ends = tokenizer.convert_tokens_to_ids(END_TOKENS.get(family, [tokenizer.eos_token]))
    model = small_policy(vocab_size=len(tokenizer), eos_token_id=ends).model
    turns, seen = [iter(one) for one in scripts], {}

    def generate(contexts, *_, **__):
        rows = [int(re.search(r"Purse (\d+)", tokenizer.decode(ids))[1]) for ids in contexts]
        return [tokenizer.encode(next(turns[row]), add_special_tokens=False)[:CAP] for row in rows], None, None

    def note(completions, environments, **_):
        seen.update(messages=completions, rewards=[purse.get_reward() for purse in environments])
        return [0.0] * len(completions)

    sizes = {"per_device_train_batch_size": len(scripts), "num_generations": len(scripts), "max_completion_length": CAP}
    arguments = script.make_args(folder, **sizes, chat_template_kwargs={"strftime_now": TEMPLATE_DATE.strftime})
    rows = [{"prompt": [{"role": "user", "content": "Why?"}], "row": row} for row in range(len(scripts))]
    given = {"processing_class": tokenizer, "tools": [add, repeat], "environment_factory": Purse}
    trainer = script.trl.GRPOTrainer(model, note, arguments, script.Dataset.from_list(rows), **given)
    trainer._generate_single_turn = generate
    trainer.model.train()
    batch = trainer._generate_and_score_completions(rows)
    return [
        {
            "prompt": batch["prompt_ids"][row][batch["prompt_mask"][row].bool()].tolist(),
            "response": batch["completion_ids"][row][batch["completion_mask"][row].bool()].tolist(),
            "mask": batch["tool_mask"][row][batch["completion_mask"][row].bool()].bool().tolist(),
            "messages": seen["messages"][row],
            "reward": seen["rewards"][row],
        }
        for row in range(len(scripts))
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_masks_and_messages_are_trls(family, tmp_path):
    names = [name for name in EPISODES if family not in ONE_CALL_A_TURN or name != "two calls in a turn"]
    scripts = [[written(family, turn) for turn in EPISODES[name]] for name in names]
    found = dict(zip(names, ours(family, scripts), strict=True))
    expected = dict(zip(names, trls(family, scripts, tmp_path), strict=True))

    if family == "gptoss":  # TRL cannot parse a turn that is cut, and takes the channel's name for a part of its text.
        cut = expected["an answer that does not fit"]["messages"][-1]
        cut["content"] = cut["content"].removeprefix("final")
    assert found == expected

    roles = {name: " ".join(message["role"] for message in one["messages"]) for name, one in found.items()}
    assert roles["a method, twice"] == "assistant tool assistant tool assistant"
    assert roles["a result that does not fit"] == "assistant tool assistant"
    assert len(found["an answer that does not fit"]["response"]) == CAP


def test_where_we_differ_from_trl_on_purpose(tmp_path):
    family = "qwen3_5_nothink"
    calls = [[("repeat", {"text": "a", "times": 1}), ADD], [("repeat", {"text": "7", "times": 2})], [("sub", {})]]
    scripts = [[written(family, turn), written(family, "Done.")] for turn in calls]

    def results(episodes):
        return [[message["content"] for message in one["messages"][1:-1]] for one in episodes]

    # TRL puts an async tool's result after a later call's, and gives the number 7 to a tool that takes text.
    assert results(trls(family, scripts, tmp_path)) == [["7", "a"], ["14"], ["{'error': 'Tool sub not found.'}"]]
    unknown = "{'error': 'There is no tool named sub. The tools are: add, repeat, spend.'}"
    assert results(ours(family, scripts)) == [["a", "7"], ["77"], [unknown]]
