"""Run every check, and print what each found."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence

from samrpo.config import Config
from samrpo.experiments.doctor import hardware, inputs, slurm, software
from samrpo.experiments.doctor.finding import Finding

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


def examine(configs: Sequence[Config]) -> int:
    """The exit status is 1 only if something that these runs need is wrong."""
    choices: dict[str, list[str]] = {
        "experiment": [config.experiment for config in configs],
        "backend": [config.backend.name for config in configs],
        "cluster": [config.cluster.name for config in configs],
    }
    print("For", *(f"{group}={','.join(dict.fromkeys(names))}" for group, names in choices.items()), flush=True)

    # Each in a thread that can be abandoned: on a stale network mount, even a look at a file blocks.
    results: dict[str, list[Finding]] = {}
    threads = {topic: threading.Thread(target=_run, args=(topic, configs, results), daemon=True) for topic in CHECKS}
    for thread in threads.values():
        thread.start()
    deadline, failures = time.monotonic() + DEADLINE_SECONDS, 0
    late = Finding(f"No answer in {DEADLINE_SECONDS:g} seconds.", "Look for a stale mount or an overloaded node.", True)
    for topic, thread in threads.items():
        thread.join(max(0.0, deadline - time.monotonic()))
        for finding in results.get(topic, [late]):
            failures += finding.verdict == "FAIL"
            print(f"{finding.verdict:<6}{topic:<10}{finding.fact}", flush=True)
            if finding.remedy:
                print(f"{'':<16}{finding.remedy}", flush=True)
    print(f"{failures} to mend before these runs can start." if failures else "Nothing that these runs need is amiss.")
    return int(bool(failures))


def _run(topic: str, configs: Sequence[Config], results: dict[str, list[Finding]]) -> None:
    try:
        results[topic] = list(dict.fromkeys(CHECKS[topic](configs)))
    except Exception as error:  # One broken check must not hide the others.
        results[topic] = [Finding(f"Could not be checked: {error!r}", "Mend that, and check again.", needed=True)]
