"""Read a user's YAML as it was meant, with the line of each key, and write YAML that reads back the same.

PyYAML follows YAML 1.1, in which `12:00:00` is 43,200 and `0100` is 64. Here they are text and 100, as in YAML 1.2.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import yaml

from samrpo.errors import UserError
from samrpo.experiments.settings.escapes import is_latex
from samrpo.experiments.settings.limits import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_DOCUMENTS,
    MAX_FILE_VALUES,
    MAX_REFERENCES,
    MAX_VALUES,
)

Lines = dict[str, int]
"""The line of each dotted key. An item of a list has its index as its name."""

TAG = "tag:yaml.org,2002:"
DIGITS = r"[0-9]+(_[0-9]+)*"
PLAIN_TYPES = {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": rf"[-+]?({DIGITS}|0x[0-9a-fA-F]+)",
    "float": rf"[-+]?({DIGITS}(\.[0-9_]*)?|\.{DIGITS})([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}
"""What an unquoted value is, by the first pattern that fits. Any other is text."""
RESOLVERS: dict[str | None, list[tuple[str, re.Pattern[str]]]] = {
    None: [(TAG + name, re.compile(rf"({pattern})\Z")) for name, pattern in PLAIN_TYPES.items()]
}
AFTER_BACKSLASH = re.compile(r"\\([A-Za-z]+|.)")
UNLIKELY_ESCAPE = re.compile(r"[abfv0_]|[eNLP].")
r"""YAML's escapes for control characters and odd spaces. They are more likely LaTeX: `\boxed`, `\frac` or `\end`."""
BACKSLASH_ADVICE = "Put the text in single quotes, or double the backslash"


class Loader(yaml.CSafeLoader):
    """Checks a file against the limits before it builds any of it."""

    yaml_implicit_resolvers = RESOLVERS

    def __init__(self, stream: str | IO[str]) -> None:
        text = stream if isinstance(stream, str) else stream.read(MAX_BYTES + 1)
        try:
            _check(text.removeprefix("\ufeff"))
        except (UserError, yaml.MarkedYAMLError) as error:
            name = getattr(stream, "name", None)
            raise UserError(f"{name}, {_explained(error)}" if name else _explained(error)) from error
        super().__init__(text)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                key.tag = TAG + "str"  # A key such as `on` is a name.
        return super().construct_mapping(node, deep)


def _construct_int(_: Loader, node: Any) -> int:
    """Read an integer as hexadecimal or decimal. A leading zero does not make it octal."""
    return int(node.value, 16 if "x" in node.value else 10)


Loader.add_constructor(TAG + "int", _construct_int)


class Dumper(yaml.SafeDumper):
    """Quotes any text that `Loader`, or a reader of YAML 1.1, would take for something else."""

    yaml_implicit_resolvers = yaml.SafeDumper.yaml_implicit_resolvers | RESOLVERS


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_length(len(content))
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UserError(f"{error.strerror}.") from error
    except UnicodeError as error:
        raise UserError(f"{error}. It must be valid YAML, in UTF-8.") from error


def read_documents(path: Path) -> list[tuple[dict[str, Any], Lines]]:
    """Return each of the file's documents that is not empty. An error does not name the file."""
    documents = []
    try:
        loader = Loader(_read_text(path))
        while loader.check_node():
            node: Any = loader.get_node()
            documents.append((loader.construct_document(node), dict(_lines(node, ""))))
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(_explained(error)) from error
    if not all(isinstance(document, dict | None) for document, _ in documents):
        raise UserError("it must hold lines of `key: value`, as in `experiment: gamma_ablation`.")
    return [(document, lines) for document, lines in documents if document]


def _explained(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return f"{str(error).splitlines()[0]}. It must be valid YAML, in UTF-8."
    advice = "It must be valid YAML"
    if re.search("escape|hexdecimal", str(error.problem)):  # libyaml's spelling
        advice = f"In double quotes, a backslash starts an escape. {BACKSLASH_ADVICE}"
    return f"line {error.problem_mark.line + 1}: {error.problem}. {advice}."


def _check_length(length: int) -> None:
    if length > MAX_BYTES:
        raise UserError(f"it is over the limit of {MAX_BYTES:,} bytes for a file of settings.")


def _check(text: str) -> None:
    """Raise if the text passes a limit once its aliases are expanded, repeats a key, or would be misread."""
    _check_length(len(text))
    checker = _Checker(text)
    events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
    for event in events:
        try:
            checker.read(event)
        except UserError as error:
            raise UserError(f"line {event.start_mark.line + 1}: {error}") from None


@dataclass
class _Collection:
    """A list or a mapping that is being read."""

    start: Any
    values_before: int
    characters_before: int
    children: int = 0
    keys: set[str] = field(default_factory=set)

    def add(self, child: Any) -> None:
        """Count a child, and raise if it repeats a key. A mapping's children are its keys and values in turn."""
        is_key = isinstance(self.start, yaml.MappingStartEvent) and self.children % 2 == 0
        self.children += 1
        if is_key and isinstance(child, yaml.ScalarEvent) and child.value != "<<":
            if child.value in self.keys:
                raise UserError(f"found duplicate key {child.value}. Remove one.")
            self.keys.add(child.value)


class _Checker:
    """Measures a file from the parser's events, in which an alias is one event however much it stands for."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.documents = 0
        self.values = 0
        self.characters = 0
        self.values_before_document = 0
        self.anchors: dict[str | None, tuple[int, int]] = {}
        """The values and characters that each finished anchor holds."""
        self.open: list[_Collection] = []

    def read(self, event: Any) -> None:
        if isinstance(event, yaml.DocumentStartEvent):
            self.documents += 1
            self.values_before_document = self.values
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = self.open.pop()
            size = (self.values - ended.values_before, self.characters - ended.characters_before)
            self.anchors[ended.start.anchor] = size
        elif isinstance(event, yaml.NodeEvent):
            self._read_node(event)
        self._check_limits()

    def _read_node(self, event: Any) -> None:
        if self.open:
            self.open[-1].add(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise UserError(f"*{event.anchor} is an alias of nothing that ends before it. If it is text, quote it.")
            size = self.anchors[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            _check_scalar(event, self.text)
            size = (1, len(event.value))
            self.anchors[event.anchor] = size
        else:
            size = (1, 0)
            self.anchors.pop(event.anchor, None)
            self.open.append(_Collection(event, self.values, self.characters))
        values, characters = size
        self.values += values
        self.characters += characters

    def _check_limits(self) -> None:
        if self.documents > MAX_DOCUMENTS:
            raise UserError(f"the file passes the limit of {MAX_DOCUMENTS:,} documents. Use `sweep:` for so many runs.")
        if len(self.open) > MAX_DEPTH:
            raise UserError(f"the settings pass the limit of {MAX_DEPTH} levels of nesting.")
        if self.values - self.values_before_document > MAX_VALUES:
            raise UserError(f"with any aliases expanded, the document passes the limit of {MAX_VALUES:,} values.")
        if self.values > MAX_FILE_VALUES:
            raise UserError(f"with any aliases expanded, the file passes the limit of {MAX_FILE_VALUES:,} values.")
        if self.characters > MAX_BYTES:
            raise UserError(f"with its aliases expanded, the file passes the limit of {MAX_BYTES:,} bytes.")


def _check_scalar(event: Any, text: str) -> None:
    """Raise if a value has too many references, or if YAML would not read it as it was meant."""
    end = event.end_mark.index
    if event.value.count("${") > MAX_REFERENCES:
        raise UserError(f"this text passes the limit of {MAX_REFERENCES:,} references.")
    if event.style == '"':
        as_written = text[event.start_mark.index : end]
        for word in AFTER_BACKSLASH.findall(as_written):
            if UNLIKELY_ESCAPE.match(word) or (word[0] in "nrt" and is_latex(word)):
                raise UserError(f"in double quotes, \\{word} starts with the escape \\{word[0]}. {BACKSLASH_ADVICE}.")
    is_unquoted_phrase = not event.style and " " in event.value
    if is_unquoted_phrase and text.startswith(" ##", end):  # As in `instruction: Answer after #### please`.
        raise UserError("the # starts a comment, which cuts this text short. Put the text in single quotes.")


def _lines(node: yaml.Node, prefix: str) -> Iterator[tuple[str, int]]:
    """Yield the dotted key and line of everything inside a node."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield f"{prefix}{key.value}", key.start_mark.line + 1
            yield from _lines(value, f"{prefix}{key.value}.")
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield f"{prefix}{index}", item.start_mark.line + 1
            yield from _lines(item, f"{prefix}{index}.")
