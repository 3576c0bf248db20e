"""The default sweep on two cores: its time, its memory and what each run gains."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from samrpo.analysis import load_evaluations, load_metrics, load_runs

MAX_SECONDS = 180
MAX_BYTES = 2e9
MIN_GAIN = 0.10
WINDOW = 6


def resident_bytes(root: psutil.Process) -> int:
    """Return the memory of the launcher and its descendants. Pages that they share count once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            total += process.memory_full_info().pss
    return total


def run_sweep(folder: Path) -> tuple[float, int]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    script = Path(__file__).resolve().parents[1] / "experiments/run.py"
    command = [sys.executable, str(script), "-m", "gamma=0,0.25,0.5,0.75,1", *sys.argv[1:]]
    started = time.perf_counter()
    peak = 0
    sweep = psutil.Popen(command, cwd=folder)
    while sweep.poll() is None:
        peak = max(peak, resident_bytes(sweep))
        time.sleep(0.2)
    if sweep.returncode:
        raise subprocess.CalledProcessError(sweep.returncode, command)
    return time.perf_counter() - started, peak


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak = run_sweep(Path(folder))
        results = Path(folder) / "outputs"
        gammas = load_runs(results).set_index("run")["gamma"].sort_values()
        held_out = load_evaluations(results).pivot_table("reward/correctness", "step", "run")
        training = load_metrics(results).pivot_table("reward/correctness", "step", "run")
    gains = gammas.to_frame().assign(
        held_out=held_out.iloc[-1] - held_out.iloc[0],
        training=training.tail(WINDOW).mean() - training.head(WINDOW).mean(),
    )
    print(f"\nGain in correctness (target: at least {MIN_GAIN})\n{gains.round(3).to_string(index=False)}")
    print(f"Time: {seconds:.0f} s, {seconds / MAX_SECONDS:.2f} of the target")
    print(f"Peak memory: {peak / 1e9:.2f} GB, {peak / MAX_BYTES:.2f} of the target")
    learned = (gains[["held_out", "training"]] >= MIN_GAIN).all(axis=None)
    return 0 if learned and seconds <= MAX_SECONDS and peak < MAX_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
