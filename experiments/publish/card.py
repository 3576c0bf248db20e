"""A model's card, and the experiment file that trains it again. Neither has a secret, a server or a local path."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from samrpo.analysis.run import SMALL_SCALE, is_small
from samrpo.analysis.tables.formats import markdown_grid, markdown_text
from samrpo.backends.models import EMBEDDED
from samrpo.experiments.publish.origin import SETTINGS_FILE, Ingredient, Origin
from samrpo.experiments.settings.caveats import limits_of_repeating
from samrpo.experiments.settings.printing import as_experiment_file
from samrpo.rewards.pickled import is_pickled
from samrpo.runs.commits import POLICY, commits_of
from samrpo.runs.labels import label_runs
from samrpo.runs.provenance import lineage
from samrpo.secrets import MASK, map_texts, without_known_secrets
from samrpo.versions import Record

ADAPTER_FOLDER = "adapter"
"""Beside the weights, an adapter's config would make transformers load the base model in their place."""
FIGURE = "front.png"
SERVER_OPTIONS = ("url", "moved_from")
NOT_INCLUDED = (
    "Local data, models and code are not included, and are named without their folders: put them beside that file. "
    f"`{MASK}` stands for a secret, a variable or a server."
)


def hub_base(record: Record) -> tuple[str, str] | None:
    """Return the hub id and commit of the model that a run began from, or None if that is not on the hub."""
    commit = commits_of(record).get(POLICY)
    return (record["config"]["model"]["path"], commit) if commit else None


def card_of(origin: Origin, has_adapter: bool, has_figure: bool) -> ModelCard:
    record = origin.ingredients[0].record
    base = hub_base(record)
    data = ModelCardData(
        base_model=base[0] if base else None,
        library_name="transformers",
        pipeline_tag="text-generation",
        tags=["samrpo", "reinforcement-learning"],
    )
    _, _, model = lineage(record)[-1]["model"].rpartition("/")
    title = f"{model}, trained on {record['config']['task']['name']}"
    paragraphs = [
        f"# {markdown_text(title)}",
        f"This model was trained with samrpo, by reinforcement learning from {_starting_model(record)}.",
        SMALL_SCALE if is_small(record) else "",
        f"`{ADAPTER_FOLDER}/` has the same model as a LoRA adapter for PEFT." if has_adapter else "",
        "## Method",
        "Its weights are a weighted average of these models." if len(origin.ingredients) > 1 else "",
        _training_table(origin.ingredients),
        "## Rewards",
        _rewards_table(origin.ingredients),
        "## Scores",
        _table(origin.scores) if origin.scores else "",
        *map(markdown_text, origin.notes),
        f"![The models and blends that were tried]({FIGURE})" if has_figure else "",
        "## To repeat it",
        _code_block(origin.commands),
        f"[`{SETTINGS_FILE}`]({SETTINGS_FILE}) has every setting. {NOT_INCLUDED}",
        *dict.fromkeys(limit for record in origin.records for limit in limits_of_repeating(record)),
    ]
    text = "\n\n".join(filter(None, paragraphs))
    return ModelCard(f"---\n{data.to_yaml()}\n---\n\n{without_known_secrets(text, but_words=True)}\n")


def settings_of(records: Sequence[Record]) -> str:
    """Return an experiment file with a document for each run."""
    return without_known_secrets(as_experiment_file([_settings(record) for record in records]), but_words=True)


def _settings(record: Record) -> dict[str, Any]:
    """Return a run's settings without those of its site, and with its starting model's commit."""
    settings: dict[str, Any] = map_texts(record["config"], _without_servers)
    settings.pop("wandb", None)
    settings["data"].pop("mirror", None)
    settings["train"].pop("extended", None)
    base = hub_base(record)
    if base:
        _, settings["model"]["revision"] = base
    return settings


def _without_servers(key: str, text: str) -> str:
    _, _, option = key.rpartition(".")
    return MASK if ".options." in key and (option in SERVER_OPTIONS or "://" in text) else text


def _starting_model(record: Record) -> str:
    base = hub_base(record)
    if base:
        return markdown_text(f"{base[0]}, at commit {base[1]}")
    start = record["provenance"]
    if start["model"]["path"] in EMBEDDED:
        return "its own tiny built-in model"
    name = record["config"].get("init_from") or start["model"]["path"]
    ancestors = start.get("ancestors")
    descent = f", which descends from {ancestors[-1]['model']}" if ancestors else ""
    return markdown_text(f"the local model {name} (sha256 {start['model']['revision'][:12]}){descent}")


def _training_table(ingredients: Sequence[Ingredient]) -> str:
    labels = label_runs([one.record for one in ingredients])
    rows = [["Model", "Share", "Method", "Seed", "Steps", "Data", "Trained", "samrpo"]]
    for number, (one, label) in enumerate(zip(ingredients, labels, strict=True), start=1):
        config = one.record["config"]
        start = one.record["provenance"]
        rank = config["lora"]["rank"]
        trained = f"LoRA of rank {rank}" if rank else "all weights"
        version = f"{start['packages'].get('samrpo', '')} {(start.get('commit') or '')[:7]}"
        data = ", ".join(start["data"]["train"])
        rows.append([str(number), f"{one.share:g}", label, str(config["seed"]), str(one.step), data, trained, version])
    return _table(rows if len(ingredients) > 1 else [row[2:] for row in rows])


def _rewards_table(ingredients: Sequence[Ingredient]) -> str:
    """Return a row for each distinct objective, with its weight in each ingredient's run."""
    weights: dict[tuple[str, str, str], list[str]] = {}
    for place, one in enumerate(ingredients):
        for name, entry in _settings(one.record)["task"]["objectives"].items():
            own = weights.setdefault((name, _reward_name(entry), _options(entry)), ["-"] * len(ingredients))
            own[place] = f"{entry['weight']:g}"
    numbered = [f"Weight in {number}" for number in range(1, len(ingredients) + 1)]
    header = ["Objective", "Reward", "Options", *(numbered if len(ingredients) > 1 else ["Weight"])]
    return _table([header, *([*reward, *own] for reward, own in weights.items())])


def _reward_name(entry: Mapping[str, Any]) -> str:
    name: str = entry["reward"]
    return name.partition("@")[0] if is_pickled(name) else name


def _options(entry: Mapping[str, Any]) -> str:
    conditions = {key: entry[key] for key in ("requires", "only", "parts", "schedule") if entry.get(key)}
    options = entry["options"] | conditions
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in options.items())


def _table(rows: Sequence[Sequence[str]]) -> str:
    header, *body = rows
    return markdown_grid(header, body)


def _code_block(lines: Sequence[str]) -> str:
    """Fence the lines with more backticks than they hold, so that no name can end the block."""
    fence = "`" * max(3, sum(line.count("`") for line in lines) + 1)
    return "\n".join([f"{fence}bash", *lines, fence])
