"""A cache around `hydra.compose`, which takes a tenth of a second to read and merge the files of one config."""

import functools
import pickle
from collections.abc import Hashable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from hydra import compose
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from samrpo.experiments.settings.overrides import GROUPS, Given, parse, quoted

CONF = Path(str(resources.files("samrpo.conf")))
PRIMARY = "config"
SCHEMA = "schema_defaults"
REMOVED = object()
"""In place of a file's value: the key is deleted."""

Choices = dict[str, Any]
"""The option that each config group ended up with."""


class Composer:
    """Composes one primary config, while Hydra is initialised. A `config_dir` holds more files, laid out like conf/."""

    def __init__(self, name: str = PRIMARY, config_dir: Path | None = None) -> None:
        self._name = name
        self._groups = set(GROUPS)
        self._search_path: list[str] = []
        if config_dir:
            self._groups.update(path.name for path in config_dir.iterdir() if path.is_dir())
            self._search_path = [f"hydra.searchpath=[{quoted(f'file://{config_dir.absolute()}')}]"]

        # Composers that read only conf/ share their merges, until one of its files is edited. No others share any.
        reads_only_conf = name == PRIMARY and not config_dir
        self._cache_key = _modification_times(CONF) if reads_only_conf else object()

    def compose(self, overrides: Sequence[str], from_file: Given | None = None) -> tuple[DictConfig, Choices]:
        """Return a config that the caller may change. Of Hydra's own settings, it has only `hydra.sweeper.params`.

        `from_file` has an experiment file's values. They replace those of conf/, and `overrides` replace both.
        """
        group_overrides = [override for override in overrides if self._chooses_a_file(parse(override))]
        value_overrides = [parse(override) for override in overrides if override not in group_overrides]
        merged = _merge_files(self._name, (*self._search_path, *group_overrides), self._cache_key)
        config, choices = pickle.loads(merged)

        for key, value in (from_file or {}).items():
            if value is REMOVED:
                section, _, name = key.rpartition(".")
                OmegaConf.select(config, section, default={}).pop(name, None)
            else:
                OmegaConf.update(config, key, value, merge=False, force_add=True)
        ConfigLoaderImpl._apply_overrides_to_config(value_overrides, config)
        return config, choices

    def _chooses_a_file(self, override: Override) -> bool:
        """Return True for `method=gdpo`, and False for `method.tau=0.5`. Hydra never takes a mapping for a choice."""
        group = override.key_or_group.partition("/")[0]
        return group in self._groups and not isinstance(override.value(), dict)


@functools.lru_cache(maxsize=256)
def _merge_files(name: str, overrides: tuple[str, ...], cache_key: Hashable) -> bytes:
    """Return the config and its choices as a pickle, which loads many times as fast as a DictConfig is copied."""
    config = compose(name, list(overrides), return_hydra_config=True)
    OmegaConf.set_struct(config, None)
    hydra: Any = OmegaConf.to_container(config.hydra)
    del config["hydra"]  # It is as large as all the rest.
    config.hydra = {"sweeper": {"params": hydra["sweeper"].get("params")}}
    return pickle.dumps((config, hydra["runtime"]["choices"]))


def _modification_times(folder: Path) -> frozenset[tuple[Path, int]]:
    return frozenset((file, file.stat().st_mtime_ns) for file in folder.rglob("*.yaml"))
