"""Check the settings, data and models, without downloading anything."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import constants

from samrpo.backends.models import EMBEDDED
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.doctor.copies import copy_of_named, is_here
from samrpo.experiments.doctor.finding import Finding
from samrpo.experiments.launch.plan import check_backend
from samrpo.pretrained import ModelSource
from samrpo.rewards.builtin import model_needed_by
from samrpo.runs.folder import RunFolder
from samrpo.tasks.datasets import is_on_hub
from samrpo.tasks.sources import SOURCES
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
    used = []
    for config in configs:
        used += [(source, held_out, config.data.mirror) for source, held_out in sources_read(config, config.trains)]

    ready = []
    to_download = []
    for source, held_out, mirror in dict.fromkeys(used):
        name = source.path
        if is_here(source, held_out, mirror):
            ready.append(name)
        elif is_on_hub(source):
            remedy = "The launch fetches it, and so does samrpo data."
            yield Finding(f"{name} is not in the cache.", remedy, needed=bool(mirror))
        elif name not in SOURCES:
            yield Finding(f"There is no file {name}.", "Correct data.train or data.eval.", needed=True)
        elif mirror:
            yield _not_in_mirror(name, mirror)
        else:
            to_download.append(name)

    if ready:
        yield Finding(", ".join(dict.fromkeys(ready)))
    if to_download:
        remedy = f"To fetch them now: samrpo data {' '.join(dict.fromkeys(to_download))}"
        yield Finding("Some sets will be downloaded at launch.", remedy)


def check_models(configs: Sequence[Config]) -> Iterator[Finding]:
    used = [pair for config in configs for pair in _models(config)]
    for key, model in dict.fromkeys(used):
        if model.path in EMBEDDED:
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


def _not_in_mirror(name: str, mirror: str) -> Finding:
    """Report a named data set with no intact copy. With a mirror, a launch would not download one."""
    copy = copy_of_named(name, mirror)
    fault = f"{copy} has the wrong SHA-256" if copy else f"the mirror has no {Path(mirror, SOURCES[name].file)}"
    remedy = f"Run `samrpo data {name}` without a mirror, and copy the file from {data_cache()}."
    return Finding(f"{name}: {fault}.", remedy, needed=True)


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
