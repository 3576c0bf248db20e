"""`samrpo run`: compose a sweep's configs, and launch them. `reproduce` and `eval` launch theirs here too."""

import logging
import sys
from argparse import Namespace
from collections.abc import Sequence

import yaml

from samrpo.config import Config
from samrpo.experiments.commands.common import print_site
from samrpo.experiments.settings.compose import compose_sweep

SCALE_NOTICES = {
    "smoke": "a check of the data, rewards and method, with small models. Its scores mean nothing.",
    "one_gpu": "a smaller model and a shorter run, not the paper's result.",
}


def main(arguments: Namespace) -> int:
    overrides = [word for word in arguments.words if not (arguments.cfg and word == "job")]  # Hydra's `--cfg job`.
    print_site(overrides)
    return launch(compose_sweep(overrides, arguments.multirun, arguments.config_dir), arguments)


def launch(configs: Sequence[Config], arguments: Namespace) -> int:
    """Run the configs, or only print them under --cfg or --dry-run. Return the exit status."""
    if arguments.cfg:
        _print_settings(configs)
        return 0
    for scale in sorted({config.scale for config in configs} & SCALE_NOTICES.keys()):
        print(f"scale={scale}: {SCALE_NOTICES[scale]}", file=sys.stderr)
    if arguments.dry_run:
        from samrpo.experiments.commands.dry_run import print_dry_run

        return print_dry_run(configs)
    from samrpo.experiments.launch.sweep import run_sweep

    logging.getLogger("samrpo").addHandler(logging.NullHandler())  # Each run repeats planning's warnings.
    return run_sweep(configs)


def _print_settings(configs: Sequence[Config]) -> None:
    dumps = [config.model_dump() for config in configs]
    for settings in dumps:
        if settings["train"]["epochs"] is not None:
            settings["train"]["steps"] = None  # Not known until the data is read.
    print(yaml.safe_dump_all(dumps, sort_keys=False, allow_unicode=True), end="")
