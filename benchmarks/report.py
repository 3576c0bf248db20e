"""Processor time of `samrpo report` on 500 made-up runs, against the first release's, and of repeating it.

Run it in a clone: it takes the release from git.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from invented import invent_folder, paper_configs, with_seeds  # noqa: E402

RELEASE = "ae74694"
RUNS = 500
SPEEDUPS = {"First report": 3, "Repeat": 10}
MAX_BYTES = 2e9


def released_package(folder: Path) -> Path:
    """Lay out the release like its wheel, and return the folder to import it from."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    for part in ("analysis", "conf", "experiments", "results/published"):
        shutil.move(folder / part, folder / "samrpo")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "samrpo"], check=True)
    return folder


def measure(results: Path, out: Path, **environment: str) -> tuple[float, int]:
    """Return one report's processor time in seconds, and its peak memory in bytes."""
    command = [Path(sys.executable).with_name("samrpo"), "report", "--results", results, "--out", out]
    process = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The report failed.")
    return usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss


def main() -> int:
    configs = [config for table in ("table1", "table2", "table4") for config in paper_configs(table) if config.trains]
    with tempfile.TemporaryDirectory() as temporary, tempfile.TemporaryDirectory() as release:
        results = Path(temporary)
        for config in with_seeds(configs, range(RUNS // len(configs) + 1))[:RUNS]:
            # Five benchmarks of 300 problems, 16 samples each, before and after training.
            invent_folder(results, config, problems=300, steps=157 * int(config.train.epochs), text="word " * 400)
        before, _ = measure(results, results / "released", PYTHONPATH=str(released_package(Path(release))))
        found = {name: measure(results, results / "report") for name in SPEEDUPS}
    print(f"The release: {before:.1f} s")
    for name, (seconds, peak) in found.items():
        print(
            f"{name}: {seconds:.1f} s, {peak / 1e9:.2f} GB, {before / seconds:.1f}x as fast (target {SPEEDUPS[name]})"
        )
    return int(any(before / seconds < SPEEDUPS[name] or peak > MAX_BYTES for name, (seconds, peak) in found.items()))


if __name__ == "__main__":
    sys.exit(main())
