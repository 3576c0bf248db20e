"""`samrpo data`: fetch and verify named data sets ahead of time, for nodes that are offline."""

import sys
from argparse import Namespace
from pathlib import Path

from samrpo.config import SourceConfig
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
    (names, overrides), mirror = split_words(words), arguments.mirror
    print_site(None if file or names or not overrides else overrides)
    if not (file or words):
        print(aligned([("name", "licence"), *((name, source.licence) for name, source in SOURCES.items())]))
        print("\nFetch some by name, `all`, or what runs need, as in `samrpo data task=math` or `samrpo data table4`.")
        return 0
    for name in set(names) - {*SOURCES, *EXPERIMENTS}:
        raise UserError(f"There is no data set {name}. {suggest(name, [*SOURCES, *EXPERIMENTS])}")
    sets = SOURCES if "all" in names else [name for name in names if name in SOURCES]
    wanted = dict.fromkeys(sets, mirror or load_site().values.get("data.mirror"))
    tables = [name for name in names if name in EXPERIMENTS and name != "all"]
    configs = [config for table in tables for config in compose_reproduction(table, overrides, config_dir)]
    if file or (overrides and not tables):
        with open_experiments(file, config_dir, overrides) as files:
            configs = compose_sweep(overrides, multirun=True, config_dir=config_dir, files=files)
    on_hub: dict[tuple[SourceConfig, bool], str | None] = {}
    for config in configs:
        wanted |= dict.fromkeys(named_sources(config), mirror or config.data.mirror)
        on_hub |= {
            pair: mirror or config.data.mirror for pair in sources_read(config, config.trains) if is_on_hub(pair[0])
        }
    for (source, held_out), folder in on_hub.items():
        print(f"{source.path}: verified", fetch_split(source, splits_for(source, held_out), mirror_folder(folder))[0])
    if not (wanted or on_hub):
        print("These runs read no named data set.")
    fetched = [_fetch_one(name, mirror_folder(folder)) for name, folder in wanted.items()]
    return 0 if all(fetched) else 1


def _fetch_one(name: str, mirror: str | None) -> bool:
    try:
        print(f"{name}: verified", fetch(name, Path(mirror) if mirror else None), flush=True)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return False
    return True
