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
MAX_NESTING = 50
"""Of a call's arguments. Much deeper ones could be read, but not copied for the tool or a reward."""


class Parsed(NamedTuple):
    rest: str
    """The text without the calls that could be read."""
    calls: list[Call]


class CallFormat(Protocol):
    @property
    def takes_several(self) -> bool:
        """Whether a turn may hold more than one call."""

    def parse(self, written: str, think_opened: bool, tools: Sequence[Schema]) -> Parsed:
        """Find the calls in a turn. One that is only drafted in its thinking is no call."""


@dataclass(frozen=True)
class Markup:
    """A format in which calls can be found by a pattern, and then read one by one."""

    start: re.Pattern[str]
    """Its match ends where a call starts, well formed or not. It searches a text whose thinking is all NULs."""
    closing: str
    """What ends a call. With none, it runs to the end of the turn."""
    read: Callable[[str, Sequence[Schema]], Call]
    """Raises ValueError if the call is not well formed."""

    @property
    def takes_several(self) -> bool:
        return bool(self.closing)

    def parse(self, written: str, think_opened: bool, tools: Sequence[Schema]) -> Parsed:
        searched = thinking.blank_thinking(written, think_opened, keep_unclosed=True)
        rest = []
        calls = []
        position = 0
        while position < len(written) and (found := self.start.search(searched, position)):
            start = found.end()
            end = self._end_of_call(written, start)
            text = written[start:end]
            call = _checked(self.read, text, tools)
            calls.append(call)
            rest.append(written[position:start])
            if call.fault:
                rest.append(text)
            if searched[start:end] != text:  # Its arguments hold a mark such as `<think>`, which opens nothing there.
                searched = searched[:end] + thinking.blank_thinking(written[end:], opened=False, keep_unclosed=True)
            position = end
        return Parsed("".join(rest) + written[position:], calls)

    def _end_of_call(self, written: str, start: int) -> int:
        closing = written.find(self.closing, start) if self.closing else -1
        return len(written) if closing < 0 else closing + len(self.closing)


@dataclass(frozen=True)
class TokenizersOwn:
    """The format that a tokenizer declares for `parse_response`."""

    tokenizer: PreTrainedTokenizerBase
    takes_several: bool = True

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
    name, arguments = _groups(r"(?:<\|channel\|>\w+)? ?to=functions\.([^\s<]++).*?<\|message\|>(.*)", text)
    return _call(name, _json_object(arguments))


def _read_qwen_xml(text: str, tools: Sequence[Schema]) -> Call:
    """Read `<tool_call><function=add><parameter=a>1</parameter></function></tool_call>`, as Qwen3.5 writes."""
    name, body = _groups(r"<tool_call>\s*<function=([^>\n]+)>(.*)</function>\s*</tool_call>", text)
    texts = _pairs(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", body)
    return _call(name, _typed(name, texts, tools))


def _read_glm_xml(text: str, tools: Sequence[Schema]) -> Call:
    """Read `<tool_call>add<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>`, as GLM writes."""
    name, body = _groups(r"<tool_call>\s*+([^\s<]++)(.*)</tool_call>", text)
    texts = _pairs(r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>", body)
    return _call(name, _typed(name, texts, tools))


_TAG = re.compile("(?=<tool_call>)")
_BARE_JSON = re.compile(r'\A[\s\0]*+(?=\{\s*"(?:name|type)".*"parameters")|(?=<\|python_tag\|>)', re.DOTALL)
"""A reply that starts as `{"name": "add", "parameters": ...` does, or Llama's tag for a call."""
_RECIPIENT = re.compile(r"(?:\A|\0)(?=(?:<\|channel\|>\w+)? ?to=functions\.)")
"""A message whose header names a tool, before or after its channel: `<|channel|>commentary to=functions.add`."""
COMMON_FORMATS = (
    Markup(_TAG, "</tool_call>", _read_tagged_json),
    Markup(_TAG, "</tool_call>", _read_qwen_xml),
    Markup(_TAG, "</tool_call>", _read_glm_xml),
    Markup(_BARE_JSON, "", _read_bare_json),
    Markup(_RECIPIENT, "", _read_harmony),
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
    if _is_deeper(arguments, MAX_NESTING):
        raise ValueError("its arguments are nested too deeply")
    json.dumps([name, arguments], ensure_ascii=False, allow_nan=False).encode()  # Raises if it could not be stored.
    return Call(name, arguments)


def _is_deeper(value: Any, levels: int) -> bool:
    """Return whether lists and objects are nested more than this many levels deep."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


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
    spaced = re.compile(rf"\s*+{pattern}", re.DOTALL)
    pairs = {}
    position = 0
    while found := spaced.match(text, position):
        pairs[found[1]] = found[2]
        position = found.end()
    if text[position:].strip():
        raise ValueError("its arguments are not well formed")
    return pairs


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
