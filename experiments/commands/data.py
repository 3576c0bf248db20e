"""`samrpo data`: fetch and verify named data sets ahead of time, for nodes that are offline."""

import sys
from argparse import Namespace
from pathlib import Path

from samrpo.errors import UserError, suggest
from samrpo.experiments.commands.common import print_site, split_words
from samrpo.experiments.commands.reproduce import EXPERIMENTS, compose_reproduction
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.settings.paths import mirror_folder
from samrpo.experiments.settings.site_file import load_site
from samrpo.tasks.sources import SOURCES, fetch
from samrpo.tasks.task import named_sources
from samrpo.text import aligned


def main(arguments: Namespace) -> int:
    """Fetch the named data sets, and those that the named tables or the overrides need. With neither, list all."""
    names, overrides = split_words(arguments.words)
    mirror, config_dir = arguments.mirror, arguments.config_dir
    print_site(None if names or not overrides else overrides)
    if not names and not overrides:
        print(aligned([("name", "licence"), *((name, source.licence) for name, source in SOURCES.items())]))
        print("\nFetch some by name, `all`, or what runs need, as in `samrpo data task=math` or `samrpo data table4`.")
        return 0
    for name in set(names) - {*SOURCES, *EXPERIMENTS}:
        raise UserError(f"There is no data set {name}. {suggest(name, [*SOURCES, *EXPERIMENTS])}")
    sets = SOURCES if "all" in names else [name for name in names if name in SOURCES]
    wanted = dict.fromkeys(sets, mirror or load_site().values.get("data.mirror"))
    tables = [name for name in names if name in EXPERIMENTS and name != "all"]
    configs = [config for table in tables for config in compose_reproduction(table, overrides, config_dir)]
    if overrides and not tables:
        configs = compose_sweep(overrides, multirun=True, config_dir=config_dir)
    for config in configs:
        wanted |= dict.fromkeys(named_sources(config), mirror or config.data.mirror)
    if not wanted:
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
