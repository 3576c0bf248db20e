"""Processor time of dry runs of 500 runs, against the same commands with Hydra's own `compose` for each run.

Each side is a whole process, imports included. Hydra's takes a minute or two a sweep. Name sweeps to run only those.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET = 10
RUNS = 500
METHODS = "method=grpo,gdpo,sa_mrpo,gd2po_hard,gd2po_snr,sa_gd2po,sa_guarded,dapo,dvao,saw"
SWEEPS = {
    "values": "gamma=0,0.25,0.5,0.75,1 seed=range(100)",
    "files": f"{METHODS} task=sums,long_sums,word_problems,math,math_2obj model=tiny,smollm2_135m seed=range(5)",
}
COMMAND = "import sys; from samrpo.experiments.cli import main; sys.exit(main())"
WITH_HYDRA = (
    f"import sys; sys.path.append({str(Path(__file__).absolute().parents[1] / 'tests')!r}); import plain_hydra; "
    f"from samrpo.experiments.settings import compose; compose.Composer = plain_hydra.PlainComposer; {COMMAND}"
)


def dry_run(program: str, sweep: str) -> tuple[float, str]:
    """Return the processor seconds that it took, and its table."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", program, "run", "-m", "--dry-run", *sweep.split()]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"SAMRPO_SITE": "none"}, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def main(names: list[str]) -> None:
    if unknown := set(names) - SWEEPS.keys():
        sys.exit(f"There is no sweep {', '.join(unknown)}. Choose from: {', '.join(SWEEPS)}.")
    print("| Sweep | Hydra for each run | samrpo | Speed |\n|---|---|---|---|", flush=True)
    ratios = []
    for name in names or SWEEPS:
        ours, table = dry_run(COMMAND, SWEEPS[name])
        hydras, expected = dry_run(WITH_HYDRA, SWEEPS[name])
        if table != expected or len(table.splitlines()) != RUNS + 1:
            sys.exit(f"The two sides do not list the same {RUNS} runs.")
        ratios.append(hydras / ours)
        print(f"| {name} | {hydras:.1f} s | {ours:.1f} s | {ratios[-1]:.1f} times |", flush=True)
    if min(ratios) < TARGET:
        sys.exit(f"A dry run was under {TARGET} times as fast.")


if __name__ == "__main__":
    main(sys.argv[1:])
