"""`samrpo run`: compose a sweep's configs, and launch them. `reproduce` and `eval` launch theirs here too."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from samrpo.config import Config
from samrpo.experiments.commands.common import print_site
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.settings.experiment_file import open_experiments, split_file
from samrpo.experiments.settings.printing import as_experiment_file

SCALE_NOTICES = {
    "smoke": "a check of the data, rewards and method, with small models. Its scores mean nothing.",
    "one_gpu": "a smaller model and a shorter run, not the paper's result.",
}


def main(arguments: Namespace) -> int:
    words = arguments.words
    if arguments.cfg:
        words = [word for word in words if word != "job"]  # Hydra's users write `--cfg job`.
    with composing(words, arguments.multirun, arguments.config_dir) as configs:
        return launch(configs, arguments)


@contextmanager
def composing(words: Sequence[str], multirun: bool, config_dir: Path | None) -> Iterator[list[Config]]:
    """Yield the configs of an experiment file, of overrides, or of both. Errors in the block get the file's line."""
    path, overrides, config_dir = split_file(words, config_dir)
    print_site(None if path else overrides)
    with open_experiments(path, config_dir, overrides) as files:
        yield compose_sweep(overrides, multirun, config_dir, files=files)


def launch(configs: Sequence[Config], arguments: Namespace) -> int:
    """Run the configs, or only print them under --cfg or --dry-run. Return the exit status."""
    if arguments.cfg:
        print(as_experiment_file([config.model_dump() for config in configs]), end="")
        return 0
    for scale in sorted({config.scale for config in configs}):
        if scale in SCALE_NOTICES:
            print(f"scale={scale}: {SCALE_NOTICES[scale]}", file=sys.stderr)
    if arguments.dry_run:
        from samrpo.experiments.commands.dry_run import print_dry_run

        return print_dry_run(configs, arguments.retrain)
    from samrpo.experiments.launch.sweep import run_sweep

    return run_sweep(configs, arguments.retrain)
