"""Check the settings, data and models, without downloading anything."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import constants

from samrpo.backends.models import EMBEDDED
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.doctor.finding import Finding
from samrpo.experiments.launch.plan import check_backend
from samrpo.pretrained import ModelSource
from samrpo.rewards.builtin import model_needed_by
from samrpo.runs.folder import RunFolder
from samrpo.storage import sha256_of
from samrpo.tasks.datasets import GENERATED, is_on_hub, splits_for
from samrpo.tasks.hub import cached_split
from samrpo.tasks.sources import SOURCES, pins
from samrpo.tasks.sources.cache import data_cache
from samrpo.tasks.task import check_judges
from samrpo.tasks.usable import sources_read


def check_settings(configs: Sequence[Config]) -> Iterator[Finding]:
    for config in configs:
        try:
            check_backend(config)
        except UserError as error:
            yield Finding(f"experiment={config.experiment} cannot run as it is set.", str(error), needed=True)
    try:
        check_judges(configs)
    except UserError as error:
        yield Finding("A judge cannot be used.", str(error), needed=True)


def check_data(configs: Sequence[Config]) -> Iterator[Finding]:
    used = {(*pair, config.data.mirror): None for config in configs for pair in sources_read(config, config.trains)}
    ready, absent = [], []
    for source, held_out, mirror in used:
        name = source.path
        copy = (
            cached_split(source, splits_for(source, held_out), mirror)
            if is_on_hub(source)
            else _local_copy(name, mirror)
        )
        if name in GENERATED or (copy and _is_intact(name, copy)):
            ready.append(name)
        elif is_on_hub(source):
            yield Finding(
                f"{name} is not in the cache.", "The launch fetches it, and so does samrpo data.", bool(mirror)
            )
        elif name not in SOURCES:
            yield Finding(f"There is no file {name}.", "Correct data.train or data.eval.", needed=True)
        elif mirror:
            fault = f"{copy} has the wrong SHA-256" if copy else f"the mirror has no {Path(mirror, SOURCES[name].file)}"
            remedy = f"Run `samrpo data {name}` without a mirror, and copy the file from {data_cache()}."
            yield Finding(f"{name}: {fault}.", remedy, needed=True)
        else:
            absent.append(name)
    if ready:
        yield Finding(", ".join(dict.fromkeys(ready)))
    if absent:
        yield Finding("Some sets will be downloaded at launch.", f"To fetch them now: samrpo data {' '.join(absent)}")


def check_models(configs: Sequence[Config]) -> Iterator[Finding]:
    for key, model in dict.fromkeys(pair for config in configs for pair in _models(config)):
        if model.path == EMBEDDED:
            yield Finding("The embedded model needs no download.")
        elif not model.path:
            yield Finding(f"{key} is not set.", "Give it a hub id or a folder.", needed=True)
        elif model.is_folder and not Path(model.path, "config.json").is_file():
            yield Finding(f"{model.path} holds no model.", f"Download it there, or set {key}.", needed=True)
        elif model.is_folder or model.cached():
            yield Finding(model.path)
        else:
            remedy = f"The launch downloads it. To fetch it now: hf download {model.path}"
            yield Finding(f"{model.path} is not in the hub's cache.", remedy, needed=constants.HF_HUB_OFFLINE)


def _local_copy(name: str, mirror: str | None) -> Path | None:
    folders = [Path(mirror), data_cache()] if mirror else [data_cache()]
    if name in SOURCES:
        return next(filter(Path.is_file, (folder / SOURCES[name].file for folder in folders)), None)
    return Path(name) if Path(name).exists() or glob.glob(name, recursive=True) else None  # noqa: PTH207


def _is_intact(name: str, copy: Path) -> bool:
    pin = pins.pin_of(SOURCES[name], data_cache()) if name in SOURCES else None
    return pin is None or pin.sha256 == sha256_of(copy)


def _models(config: Config) -> Iterator[tuple[str, ModelSource]]:
    """Yield the policy and each reward model, with the config key that names it."""
    if config.init_from:
        yield "init_from", ModelSource(str(RunFolder(Path(config.init_from)).checkpoints.final))
    else:
        yield "model.path", ModelSource(config.model.path, config.model.revision)
    for key, entry in config.task.rewards.items():
        model = model_needed_by(entry.reward)
        if model:
            yield f"{key}.options.{model.path_option}", model.source(entry.options)
