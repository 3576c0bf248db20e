"""`samrpo data`: fetch and verify named data sets ahead of time, for nodes that are offline."""

import sys
from argparse import Namespace
from pathlib import Path

from samrpo.config import Config, SourceConfig
from samrpo.errors import UserError, suggest
from samrpo.experiments.commands.common import print_site, split_words
from samrpo.experiments.commands.reproduce import EXPERIMENTS, compose_reproduction
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.settings.experiment_file import open_experiments, split_file
from samrpo.experiments.settings.paths import mirror_folder
from samrpo.experiments.settings.site_file import load_site
from samrpo.tasks.datasets import is_on_hub, splits_for
from samrpo.tasks.hub import fetch_split
from samrpo.tasks.sources import SOURCES, fetch
from samrpo.tasks.task import named_sources
from samrpo.tasks.usable import sources_read
from samrpo.text import aligned


def main(arguments: Namespace) -> int:
    """Fetch the named data sets, and those that the named tables or the overrides need. With neither, list all."""
    file, words, config_dir = split_file(arguments.words, arguments.config_dir)
    names, overrides = split_words(words)
    has_only_overrides = overrides and not file and not names
    print_site(overrides if has_only_overrides else None)
    if not file and not words:
        _list_data_sets()
        return 0
    known = [*SOURCES, *EXPERIMENTS]
    unknown = [name for name in names if name not in known]
    if unknown:
        raise UserError(f"There is no data set {unknown[0]}. {suggest(unknown[0], known)}")

    # Each of these maps a data set to the mirror that it is looked for in.
    named: dict[str, str | None] = {}
    on_hub: dict[tuple[SourceConfig, bool], str | None] = {}
    asked_for = list(SOURCES) if "all" in names else [name for name in names if name in SOURCES]
    for name in asked_for:
        named[name] = arguments.mirror or load_site().values.get("data.mirror")
    for config in _configs(file, names, overrides, config_dir):
        mirror = arguments.mirror or config.data.mirror
        for name in named_sources(config):
            named[name] = mirror
        for source, held_out in sources_read(config, config.trains):
            if is_on_hub(source):
                on_hub[source, held_out] = mirror

    if not named and not on_hub:
        print("These runs read no named data set.")
    for (source, held_out), mirror in on_hub.items():
        copy, _ = fetch_split(source, splits_for(source, held_out), mirror_folder(mirror))
        print(f"{source.path}: verified", copy)
    # A list, as `all` would stop a generator at the first failure.
    fetched = [_fetch_one(name, mirror_folder(mirror)) for name, mirror in named.items()]
    return 0 if all(fetched) else 1


def _list_data_sets() -> None:
    rows = [(name, source.licence) for name, source in SOURCES.items()]
    print(aligned([("name", "licence"), *rows]))
    print("\nFetch some by name, `all`, or what runs need, as in `samrpo data task=math` or `samrpo data table4`.")


def _configs(file: Path | None, names: list[str], overrides: list[str], config_dir: Path | None) -> list[Config]:
    """Return the runs whose data is wanted: the file's, or else the named tables', or else the overrides' own."""
    tables = [name for name in names if name in EXPERIMENTS and name != "all"]
    if tables and not file:
        return [config for table in tables for config in compose_reproduction(table, overrides, config_dir)]
    if not file and not overrides:
        return []
    with open_experiments(file, config_dir, overrides) as files:
        return compose_sweep(overrides, multirun=True, config_dir=config_dir, files=files)


def _fetch_one(name: str, mirror: str | None) -> bool:
    """Fetch a named data set. If that fails, print why and return False, so that the others are still tried."""
    try:
        print(f"{name}: verified", fetch(name, Path(mirror) if mirror else None), flush=True)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return False
    return True
