"""Read tool calls from what a model wrote, in its family's own format.

transformers' parser reads them where the tokenizer comes with a schema for it. Most come with none, and no one kind of
schema works in all the releases of transformers that we support, so the common formats are written out here.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from transformers import PreTrainedTokenizerBase

from samrpo import thinking
from samrpo.records import Call, Schema

UNREADABLE = "unreadable"
"""Stands for the name of a call that cannot be read."""
PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}
"""Some templates write these as Python does."""


class Parsed(NamedTuple):
    rest: str
    """The text without the calls that could be read."""
    calls: list[Call]


class CallFormat(Protocol):
    def parse(self, written: str, think_opened: bool, tools: Sequence[Schema]) -> Parsed:
        """Find the calls in a turn. One that is only drafted in its thinking is no call."""


@dataclass(frozen=True)
class Markup:
    """A format in which calls can be found by a pattern, and then read one by one."""

    extent: re.Pattern[str]
    """Matches all of a call, well formed or not."""
    read: Callable[[str, Sequence[Schema]], Call]
    """Raises ValueError if the call is not well formed."""

    def parse(self, written: str, think_opened: bool, tools: Sequence[Schema]) -> Parsed:
        rest = ""
        calls = []
        while start := self.extent.search(thinking.blank_thinking(written, think_opened, keep_unclosed=True)):
            # The call itself is read as it was written, as its arguments may hold a mark such as `<think>`.
            found = self.extent.match(written, start.start()) or start
            call = _checked(self.read, found[0], tools)
            calls.append(call)
            rest += written[: found.end() if call.fault else found.start()]
            written = written[found.end() :]
            think_opened = False
        return Parsed(rest + written, calls)


@dataclass(frozen=True)
class TokenizersOwn:
    """The format that a tokenizer declares for `parse_response`."""

    tokenizer: PreTrainedTokenizerBase

    def parse(self, written: str, think_opened: bool, tools: Sequence[Schema]) -> Parsed:
        has_template = getattr(self.tokenizer, "response_template", None)  # The kind of schema since transformers 5.13.
        options: dict[str, Any] = {"prefix": ""} if has_template else {}
        reply = thinking.reply(written, think_opened, keep_unclosed=True)
        try:
            message: Any = self.tokenizer.parse_response(reply, **options) or {}
            functions = [call["function"] for call in message.get("tool_calls") or ()]
            calls = [_call(function["name"], function.get("arguments", {})) for function in functions]
        except (KeyError, TypeError, ValueError, RecursionError):
            return Parsed(written, [_unreadable("it is not well formed")])
        if not calls:
            return Parsed(written, [])
        return Parsed(message.get("content") or "", calls)


def formats_for(tokenizer: PreTrainedTokenizerBase) -> list[CallFormat]:
    """Return the formats that a model's calls may be in."""
    has_own = any(getattr(tokenizer, name, None) for name in ("response_schema", "response_template"))
    return [*COMMON_FORMATS, TokenizersOwn(tokenizer)] if has_own else [*COMMON_FORMATS]


def _read_tagged_json(text: str, tools: Sequence[Schema]) -> Call:
    """Read `<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>`, as Qwen2.5, Qwen3 and Granite 4 write."""
    (body,) = _groups(r"<tool_call>(.*)</tool_call>", text)
    call = _json_object(body)
    return _call(call.get("name"), call.get("arguments", {}))


def _read_bare_json(text: str, tools: Sequence[Schema]) -> Call:
    """Read `{"name": "add", "parameters": {"a": 1}}`, as Llama 3 writes."""
    call = _json_object(text.removeprefix("<|python_tag|>"))
    return _call(call.get("name"), call.get("parameters"))


def _read_harmony(text: str, tools: Sequence[Schema]) -> Call:
    """Read `to=functions.add<|channel|>commentary json<|message|>{"a": 1}`, as gpt-oss writes."""
    name, arguments = _groups(r".*?to=functions\.([^\s<]+).*?<\|message\|>(.*)", text)
    return _call(name, _json_object(arguments))


def _read_qwen_xml(text: str, tools: Sequence[Schema]) -> Call:
    """Read `<tool_call><function=add><parameter=a>1</parameter></function></tool_call>`, as Qwen3.5 writes."""
    name, body = _groups(r"<tool_call>\s*<function=([^>\n]+)>(.*)</function>\s*</tool_call>", text)
    texts = _pairs(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", body)
    return _call(name, _typed(name, texts, tools))


def _read_glm_xml(text: str, tools: Sequence[Schema]) -> Call:
    """Read `<tool_call>add<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>`, as GLM writes."""
    name, body = _groups(r"<tool_call>\s*([^\s<]+)(.*)</tool_call>", text)
    texts = _pairs(r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>", body)
    return _call(name, _typed(name, texts, tools))


_TAGGED = re.compile(r"<tool_call>.*?(?:</tool_call>|\Z)", re.DOTALL)
COMMON_FORMATS = (
    Markup(_TAGGED, _read_tagged_json),
    Markup(_TAGGED, _read_qwen_xml),
    Markup(_TAGGED, _read_glm_xml),
    Markup(re.compile(r'(?:<\|python_tag\|>\s*)?\{\s*"(?:name|type)"(?=.*"parameters").*', re.DOTALL), _read_bare_json),
    Markup(re.compile(r"(?:<\|channel\|>\w+)? ?to=functions\..*", re.DOTALL), _read_harmony),
)


def _checked(read: Callable[[str, Sequence[Schema]], Call], text: str, tools: Sequence[Schema]) -> Call:
    try:
        return read(text, tools)
    except json.JSONDecodeError as error:
        return _unreadable(f"it is not valid JSON ({error.msg})")
    except (ValueError, RecursionError) as error:
        return _unreadable(str(error))


def _unreadable(reason: str) -> Call:
    return Call(UNREADABLE, {}, fault=f"The call cannot be read: {reason}.")


def _call(name: Any, arguments: Any) -> Call:
    if not isinstance(name, str) or not name or not isinstance(arguments, dict):
        raise ValueError("it needs a name, and its arguments as an object")
    json.dumps([name, arguments], ensure_ascii=False, allow_nan=False).encode()  # Raises if it could not be stored.
    return Call(name, arguments)


def _json_object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def _groups(pattern: str, text: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, text, re.DOTALL)
    if not found:
        raise ValueError("it is not well formed")
    return found.groups()


def _pairs(pattern: str, text: str) -> dict[str, str]:
    """Return each argument's name and text. Nothing else may stand between them."""
    if re.sub(pattern, "", text, flags=re.DOTALL).strip():
        raise ValueError("its arguments are not well formed")
    return dict(re.findall(pattern, text, re.DOTALL))


def _typed(tool: str, texts: Mapping[str, str], tools: Sequence[Schema]) -> dict[str, Any]:
    """Give their types to arguments that were written without quotes. `7` stays text where the tool takes text."""
    parameters = {schema["function"]["name"]: schema["function"]["parameters"]["properties"] for schema in tools}
    arguments = {}
    for name, text in texts.items():
        declared = parameters.get(tool, {}).get(name, {})
        arguments[name] = text if declared.get("type") == "string" else _literal(text)
    return arguments


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return PYTHON_CONSTANTS.get(text, text)
