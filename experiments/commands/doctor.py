"""`samrpo doctor`: run every check for the chosen runs, and print what each found."""

import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.commands.common import split_words
from samrpo.experiments.commands.reproduce import compose_for_this_site
from samrpo.experiments.commands.run import composing
from samrpo.experiments.doctor import hardware, inputs, slurm, software
from samrpo.experiments.doctor.finding import Finding
from samrpo.experiments.settings.experiment_file import SUFFIXES

Check = Callable[[Sequence[Config]], Iterable[Finding]]

CHECKS: dict[str, Check] = {
    "versions": software.check_versions,
    "settings": inputs.check_settings,
    "GPUs": hardware.check_gpus,
    "Slurm": slurm.check_slurm,
    "sandbox": software.check_sandbox,
    "data": inputs.check_data,
    "models": inputs.check_models,
    "disk": hardware.check_disk,
    "W&B": software.check_wandb,
}
DEADLINE_SECONDS = 120.0


def main(arguments: Namespace) -> int:
    """Return 1 only if something that the chosen runs need is wrong."""
    names, overrides = split_words(arguments.words)
    if len(names) > 1:
        raise UserError("Name at most one thing to reproduce, then any KEY=VALUE overrides.")
    if names and not names[0].endswith(SUFFIXES):
        return _check_all(compose_for_this_site(names[0], overrides, arguments.config_dir))
    with composing(arguments.words, multirun=True, config_dir=arguments.config_dir) as configs:
        return _check_all(configs)


def _check_all(configs: Sequence[Config]) -> int:
    print("For", _choices(configs), flush=True)
    failures = 0
    for topic, finding in _findings(configs):
        print(f"{finding.verdict:<6}{topic:<10}{finding.fact}", flush=True)
        if finding.remedy:
            print(f"{'':<16}{finding.remedy}", flush=True)
        if finding.verdict == "FAIL":
            failures += 1
    if failures:
        print(f"{failures} to fix before these runs can start.")
        return 1
    print("These runs have all that they need.")
    return 0


def _choices(configs: Sequence[Config]) -> str:
    """Return the runs' experiments, backends and clusters, as overrides."""
    choices: dict[str, list[str]] = {
        "experiment": [config.experiment for config in configs],
        "backend": [config.backend.name for config in configs],
        "cluster": [config.cluster.name for config in configs],
    }
    return " ".join(f"{group}={','.join(dict.fromkeys(names))}" for group, names in choices.items())


def _findings(configs: Sequence[Config]) -> Iterator[tuple[str, Finding]]:
    """Start every check at once, and yield each topic's findings in turn."""
    # Each check gets a thread that can be abandoned: on a stale network mount, even `stat` blocks.
    results: dict[str, list[Finding]] = {}
    threads = {topic: threading.Thread(target=_run, args=(topic, configs, results), daemon=True) for topic in CHECKS}
    for thread in threads.values():
        thread.start()

    deadline = time.monotonic() + DEADLINE_SECONDS
    late = Finding(
        f"No answer in {DEADLINE_SECONDS:g} seconds.", "Look for a stale mount or an overloaded node.", needed=True
    )
    for topic, thread in threads.items():
        thread.join(max(0.0, deadline - time.monotonic()))
        for finding in results.get(topic, [late]):
            yield topic, finding


def _run(topic: str, configs: Sequence[Config], results: dict[str, list[Finding]]) -> None:
    try:
        results[topic] = list(dict.fromkeys(CHECKS[topic](configs)))
    except Exception as error:  # One broken check must not hide the others.
        results[topic] = [Finding(f"Could not be checked: {error!r}", "Fix that, and check again.", needed=True)]
