"""Read the site file, which says where runs go on this machine or cluster. It cannot change what they compute."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from samrpo.config import BackendConfig, ClusterConfig, ResourcesConfig, Section, WandbConfig
from samrpo.errors import UserError, suggest
from samrpo.experiments.settings.explain import explain_invalid_config, schema_keys
from samrpo.experiments.settings.overrides import GROUPS, Given
from samrpo.experiments.settings.yaml_file import read_documents
from samrpo.runs.labels import flatten

VARIABLE = "SAMRPO_SITE"
OFF = ("", "none")
PATH_KEYS = ("results_dir", "data.mirror")
LOCAL_KEYS = {"cluster.threads", "cluster.workers", "cluster.gpu_memory_gb"}


class _Data(Section):
    mirror: str | None = None


class _Schema(Section):
    experiment: str | None = Field(default=None, pattern=r"^[\w./-]+$")
    results_dir: str | None = Field(default=None, min_length=1)
    data: _Data = _Data()
    cluster: ClusterConfig = ClusterConfig()
    resources: ResourcesConfig = ResourcesConfig()
    backend: BackendConfig = BackendConfig()
    wandb: WandbConfig = WandbConfig()


@dataclass(frozen=True)
class Site:
    path: Path | None = None
    values: Given = field(default_factory=dict)

    def choices(self, given: Given) -> list[str]:
        """Return overrides for the site's experiment and cluster, unless the command line chooses them."""
        overrides = []
        for group in ("experiment", "cluster"):
            key = GROUPS[group]
            if key in self.values and key not in given:
                overrides.append(f"{group}={self.values[key]}")
        return overrides

    def settings(self, given: Given) -> Given:
        """Return the site's values. Its cluster settings are left out if `given` chooses another kind of cluster."""
        own_cluster = self.values.get("cluster.name")
        chosen_cluster = given.get("cluster.name", own_cluster)
        runs_elsewhere = own_cluster is not None and chosen_cluster != own_cluster
        skipped = ("experiment", "cluster.") if runs_elsewhere else ("experiment",)
        return {key: value for key, value in self.values.items() if not key.startswith(skipped)}


def find_site() -> Path | None:
    """Return the file that SAMRPO_SITE names, or else the working folder's, or else the user's."""
    chosen = os.environ.get(VARIABLE)
    if chosen is not None:
        return None if chosen.lower() in OFF else Path(chosen).expanduser().absolute()
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    for path in (Path.cwd() / "samrpo.yaml", config_home / "samrpo/site.yaml"):
        if os.path.lexists(path):
            return path
    return None


def load_site() -> Site:
    path = find_site()
    if path is None:
        return Site()
    try:
        return Site(path, _checked(_read(path)))
    except UserError as error:
        hint = "" if path.is_file() else f" Fix it, or set {VARIABLE}=none to use no site file."
        raise UserError(f"Site file {path}: {error}{hint}") from error


def _read(path: Path) -> Given:
    values: Given = {}
    for document, _ in read_documents(path):
        for key, value in flatten(document):
            full_key = GROUPS.get(key, key)  # `cluster: slurm` sets `cluster.name`.
            if full_key in values:
                raise UserError(f"{key} is set twice. Remove one.")
            if value is not None:
                values[full_key] = value
    return values


def _checked(values: Given) -> Given:
    """Raise for a key or value that a site cannot have. Return the values, with their cluster and expanded paths."""
    allowed = set(schema_keys(_Schema)) - {"backend.name"}
    for key in values:
        if key not in allowed and not key.startswith("cluster.launcher."):
            nearest = [name for name in sorted(allowed) if name.endswith(f".{key}")]
            hint = f"Did you mean {nearest[0]}?" if nearest else suggest(key, allowed)
            raise UserError(f"{key} is not one of a site's keys. {hint}")

    has_slurm_settings = any(key.startswith("cluster.") and key not in LOCAL_KEYS for key in values)
    if has_slurm_settings:
        values = {"cluster.name": "slurm"} | values
    try:
        _Schema.model_validate(_nested(values))
    except ValidationError as error:
        raise UserError(explain_invalid_config(error)) from error
    return values | {key: _expanded(key, values[key]) for key in PATH_KEYS if key in values}


def _nested(values: Given) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *sections, leaf = key.split(".")
        section = nested
        for name in sections:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise UserError(f"{name} is both a value and a section.")
        section[leaf] = value
    return nested


def _expanded(key: str, path: str) -> str:
    expanded = os.path.expandvars(path)
    if "$" in expanded:
        raise UserError(f"{key}={path} names an environment variable that is not set.")
    return str(Path(expanded).expanduser())
