"""The time of a sweep of short runs on two cores, against release 66b46f4's, and whether both log the same numbers.

It reads the release from this repository's history, and takes about three minutes.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from samrpo.analysis import load_metrics, load_runs

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "66b46f4"
SWEEP = ["-m", "seed=range(20)", "train.steps=10", "eval.limit=64"]
LEAST_RATIO = 2.5
FROM_THE_UPDATE = ["loss", "grad_norm", "entropy"]
"""The update adds these up otherwise than the release's did, so their largest differences are shown."""


def unpack_release(folder: Path) -> dict[str, str]:
    """Lay out the release like its wheel, and return the variables that make Python run it."""
    parts = ["analysis", "conf", "experiments", "results/published"]
    archive = subprocess.run(["git", "archive", RELEASE, "samrpo", *parts], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    for part in parts:
        shutil.move(folder / part, folder / "samrpo")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "samrpo"], check=True)

    # The release would first train the embedded model. This saves it that time, and gives it the same weights.
    shutil.copytree(ROOT / "samrpo/backends/embedded", folder / "cache/embedded/v1")
    return {"PYTHONPATH": str(folder), "SAMRPO_CACHE": str(folder / "cache")}


def time_sweep(results: Path, variables: dict[str, str]) -> float:
    command = [sys.executable, "-m", "samrpo.experiments.run", *SWEEP, f"results_dir={results}"]
    environment = os.environ | {"SAMRPO_SITE": "none"} | variables
    started = time.perf_counter()
    subprocess.run(command, cwd=results.parent, env=environment, check=True)
    return time.perf_counter() - started


def metrics_by_seed(results: Path) -> pd.DataFrame:
    """Return the logged numbers that do not depend on the clock."""
    metrics = load_metrics(results)
    metrics["seed"] = metrics["run"].map(load_runs(results).set_index("run")["seed"])
    numbers = metrics.set_index(["seed", "step"]).sort_index().select_dtypes("number")
    return numbers[[name for name in numbers if not name.startswith("time/")]]


def main() -> int:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "release").mkdir()
        seconds_before = time_sweep(folder / "before", unpack_release(folder / "release"))
        seconds_now = time_sweep(folder / "now", {})
        before = metrics_by_seed(folder / "before")
        now = metrics_by_seed(folder / "now")

    ratio = seconds_before / seconds_now
    compared = [name for name in before if name not in FROM_THE_UPDATE]
    differing = [name for name in compared if not before[name].equals(now[name])]
    print(f"{RELEASE}: {seconds_before:.1f} s. Now: {seconds_now:.1f} s. {ratio:.2f} times as fast.")
    print(f"Of {len(compared)} metrics that must be identical, these differ: {', '.join(differing) or 'none'}")
    for name in FROM_THE_UPDATE:
        print(f"{name} differs by at most {(before[name] - now[name]).abs().max():.1e}")
    return 0 if ratio >= LEAST_RATIO and not differing else 1


if __name__ == "__main__":
    sys.exit(main())
