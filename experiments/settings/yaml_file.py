"""Read a user's YAML file as Hydra reads one, with the line of each key."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from omegaconf._utils import get_yaml_loader

from samrpo.errors import UserError

Lines = dict[str, int]
"""The line of each dotted key. An item of a list has its index as its name."""


def read_documents(path: Path) -> list[tuple[dict[str, Any], Lines]]:
    """Return each of the file's documents that is not empty. An error does not name the file."""
    try:
        content = path.read_bytes()
        # OmegaConf's loader reads 1e-5 as a number, and refuses a repeated key, of which PyYAML's keeps the last.
        documents = list(yaml.load_all(content, Loader=get_yaml_loader()))
        lines = [dict(_lines(node, "")) for node in yaml.compose_all(content)]
    except OSError as error:
        raise UserError(f"{error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise UserError(f"{line}{error.problem}. It must be valid YAML.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{str(error).splitlines()[0]}. It must be valid YAML, in UTF-8.") from error
    if not all(isinstance(document, dict | None) for document in documents):
        raise UserError("it must hold lines of `key: value`, as in `experiment: gamma_ablation`.")
    return [(document, own) for document, own in zip(documents, lines, strict=True) if document]


def _lines(node: yaml.Node, prefix: str) -> Iterator[tuple[str, int]]:
    if isinstance(node, yaml.MappingNode):
        children = [(key.value, key, value) for key, value in node.value]
    else:
        children = [(n, item, item) for n, item in enumerate(node.value if isinstance(node, yaml.SequenceNode) else ())]
    for name, start, child in children:
        yield f"{prefix}{name}", start.start_mark.line + 1
        yield from _lines(child, f"{prefix}{name}.")
