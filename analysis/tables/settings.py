"""The settings that decide a run's result, and a table of a sweep's for a paper's appendix."""

import json
import textwrap
from collections import Counter
from typing import Any

from samrpo.analysis.paths import without_folders
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.analysis.tables.table import Cell, Table
from samrpo.runs.labels import flatten

ALL = "all"
ALWAYS = ("model", "init_from", "task", "data", "eval")
IN_TRAINING = ("train", "loss", "optim", "lora", "verl", "peft")
NO_EFFECT = ("data.mirror", "train.save_", "train.keep_")
LONGEST_CELL = 60
NOTE = "A value for all holds unless a setting has its own. Unset keys are omitted. The CSV has long values whole."


def settings_of(setting: Setting) -> dict[str, str]:
    """Return a setting's values as text, by config key. Seeds that stopped early can differ in their steps."""
    values = _values_of(setting.first)
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for key, value in values.items()
    }
    steps = sorted({run.steps for run in setting.complete})
    return texts | {"train.steps": ", ".join(map(str, steps))} if len(steps) > 1 else texts


def _values_of(run: Run) -> dict[str, Any]:
    """Return a run's settings by config key, without its seed, its site's settings, or the folders of its paths."""
    sections = ALWAYS + IN_TRAINING if run.steps else ALWAYS
    settings = {key: run.config[key] for key in sections if key in run.config}
    settings["backend"] = {"name": run.config["backend"]["name"]}
    if run.steps:
        method = run.record["identity"].get("method", {}) | run.record["method_options"]
        method |= {"name": run.method, "convention": run.config["method"]["convention"], "fingerprint": None}
        settings = {"gamma": method.pop("gamma", None), "method": method} | settings
    if "trl" in run.config:  # Its identity has those of TRL's arguments that can change a result.
        settings["trl"] = {key: run.config["trl"][key] for key in run.record["identity"]["trl"]}
    flat = flatten(_without_unset(without_folders(settings)))
    return {key: value for key, value in flat if not key.startswith(NO_EFFECT)}


def _without_unset(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_unset(item) for key, item in value.items() if item not in (None, [], {})}
    return [_without_unset(item) for item in value] if isinstance(value, list) else value


def settings_table(sweep: Sweep) -> Table:
    """Return the values that most settings share, and then what each setting has in their place or beside them."""
    by_label = {}
    for setting in sweep.settings:
        seeds = _ranges([run.seed for run in setting.complete])
        by_label[setting.label] = settings_of(setting) | {"seed": seeds}

    counts = Counter(item for own in by_label.values() for item in own.items())
    shared = {key: text for (key, text), count in counts.items() if count > len(by_label) / 2}
    records = [{"setting": ALL, "key": key, "value": text} for key, text in shared.items()]
    for label, own in by_label.items():
        whole = dict.fromkeys(shared, "unset") | own
        records += [
            {"setting": label, "key": key, "value": text} for key, text in whole.items() if shared.get(key) != text
        ]

    rows = [[Cell(one["setting"]), Cell(one["key"]), Cell(_shortened(one["value"]))] for one in records]
    notes = [note for note in (sweep.scale_note, NOTE) if note]
    header = [["Setting", "Key", "Value"]]
    return Table(f"{sweep.name}-settings", f"{sweep.title}: settings", header, rows, 2, notes, records)


def _shortened(text: str) -> str:
    first, *rest = textwrap.wrap(text, LONGEST_CELL) or [""]
    return f"{first} ..." if rest else first


def _ranges(seeds: list[int]) -> str:
    """Return sorted seeds as "0 to 9, 12"."""
    firsts = [seed for seed in seeds if seed - 1 not in seeds]
    lasts = [seed for seed in seeds if seed + 1 not in seeds]
    spans = [f"{first} to {last}" if last > first else str(first) for first, last in zip(firsts, lasts, strict=True)]
    return ", ".join(spans) or "none complete"
