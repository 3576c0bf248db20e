"""Turn Arrow's cells back into the values that were stored: decode its JSON type, and drop the nulls that it adds."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from samrpo.tasks.files import names


def records_of(batch: Any, mapped: Collection[str] = ()) -> Iterator[dict[str, Any]]:
    """Yield the rows of an Arrow table or batch. `mapped` names the columns that a source maps to ours.

    Arrow gives an object every row's keys, so a tool call would get other calls' arguments, as nulls. They are dropped
    from prompts, tools and references. Other columns keep them, as a reward may look up any key.
    """
    present = {names.normalise(name) for name in batch.schema.names}
    has_plain_prompt = any(name in present for name in names.PROMPTS)
    prompts = names.PROMPTS if has_plain_prompt else names.CHATS
    ours = {*prompts, *names.TOOLS, *names.REFERENCES, "output", *mapped}
    drops_nulls = {field.name: names.normalise(field.name) in ours for field in batch.schema}
    to_restore = [field for field in batch.schema if drops_nulls[field.name] or _holds_json(field.type)]
    for record in batch.to_pylist():
        for field in to_restore:
            record[field.name] = _restore(record[field.name], field.type, drops_nulls[field.name])
        yield record


def _restore(cell: Any, arrow_type: Any, drop_nulls: bool) -> Any:
    """Return a cell with its JSON decoded and, if `drop_nulls`, without its objects' null keys, at any depth."""
    if isinstance(cell, str) and _is_json(arrow_type):
        return _decode(cell)
    if not arrow_type.num_fields:
        return cell
    if isinstance(cell, list):
        return [_restore(item, arrow_type.value_type, drop_nulls) for item in cell]
    if isinstance(cell, dict):
        kept = [field for field in arrow_type if not (drop_nulls and cell[field.name] is None)]
        return {field.name: _restore(cell[field.name], field.type, drop_nulls) for field in kept}
    return cell


def _decode(text: str) -> Any:
    """Decode a JSON cell. `datasets` leaves text unquoted if it looks like a number, as 025, 1.50 and - do."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    is_respelled = type(value) in (int, float) and repr(value) != text
    return text if is_respelled else value


def _is_json(arrow_type: Any) -> bool:
    return getattr(arrow_type, "extension_name", None) == "arrow.json"


def _holds_json(arrow_type: Any) -> bool:
    inner_types = [arrow_type.field(number).type for number in range(arrow_type.num_fields)]
    return _is_json(arrow_type) or any(_holds_json(inner) for inner in inner_types)
