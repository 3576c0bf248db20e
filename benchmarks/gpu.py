"""Both backends on one GPU, beside TRL with vLLM colocated: python benchmarks/gpu.py [speed] [overlap] [--toy]

`speed` needs the GPU environment, TRL, and a card of 80 GB. `overlap` needs only a CPU. Nothing is downloaded.
The exit status is 1 if a target is missed, or could not be measured.
`--toy` only tries the script, so it has no targets.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samrpo.backends.vllm_environment import ON_LOOPBACK, VLLM_DEFAULTS
from samrpo.runs.process import WORKER_DEFAULTS
from samrpo.text import aligned

ENVIRONMENT = VLLM_DEFAULTS | ON_LOOPBACK | WORKER_DEFAULTS | {"HF_HUB_OFFLINE": "1", "SAMRPO_SITE": "none"}
ENVIRONMENT["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # A forked process cannot use CUDA.
PART_SECONDS = 1800
"""Only for a part that hangs. verl takes four minutes to start even the smallest model, and a run saves twice."""
Target = tuple[str, float, float]
"""What is measured, its value, and the least that it should be."""


def measure(part: str, folder: Path, size: str, **variables: str) -> dict[str, Any]:
    """Run one part. If it fails, show why, and give NaN for each of its figures."""
    started = time.monotonic()
    file = folder / "figures.json"
    file.unlink(missing_ok=True)
    command = [sys.executable, Path(__file__).with_name("gpu_parts.py"), part, folder, size]
    done = subprocess.run(
        ["timeout", "--verbose", "--kill-after=30", str(PART_SECONDS), *command],
        env=ENVIRONMENT | os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    figures = json.loads(file.read_text()) if file.exists() else {}  # Whatever its status: vLLM can crash as it exits.
    print(f"{part}, in {time.monotonic() - started:.0f} s: {figures or done.stdout[-4000:]}", flush=True)
    return defaultdict(lambda: math.nan, figures)


def speed(folder: Path, is_toy: bool) -> Iterator[Target]:
    size = "toy" if is_toy else "3b"
    card = measure("card", folder, size)  # First, as it builds the model and the prompts.
    local = measure("local", folder, size)
    bare = measure("bare_vllm", folder, size)
    trl = measure("trl", folder, size)
    verl = measure("verl", folder, size)

    def rate(figures: dict[str, Any], stage: str) -> float:
        """Return the response tokens that the stage handles in a second."""
        return float(figures["tokens"] / figures[stage])

    def utilisation(figures: dict[str, Any]) -> float:
        """Return the update's share of the card's rate, at six FLOPs for each parameter and response token."""
        return float(6 * card["parameters"] * rate(figures, "update") / card["flops"])

    yield "A local step's tokens a second, over TRL's", rate(local, "step") / rate(trl, "step"), 1.5
    yield "A verl step's tokens a second, over TRL's", rate(verl, "step") / rate(trl, "step"), 0
    yield "Local sampling, with waking and sleeping, over bare vLLM", rate(local, "sample") / rate(bare, "sample"), 0.9
    yield "verl's sampling, with waking, over bare vLLM", rate(verl, "sample") / rate(bare, "sample"), 0
    yield "The local update, over the matrix-multiply rate", utilisation(local), 0.35
    yield "verl's update, with vLLM's sleeping, likewise", utilisation(verl), 0.25
    yield "Full weights within 80 GB, with no fast path given up", float(local["warnings"] == []), 1


def overlap(folder: Path, is_toy: bool) -> Iterator[Target]:
    seconds = measure("overlap", folder, "toy" if is_toy else "small", CUDA_VISIBLE_DEVICES="")
    hidden = seconds["after"] - seconds["during"]
    yield "The share of the graders' time that overlapping hides", hidden / seconds["grading"], 0.5


def verdict(found: float, least: float, is_toy: bool) -> str:
    if not math.isfinite(found):
        return "FAILED"
    return "" if is_toy or found >= least else "MISSED"


BENCHMARKS = {"speed": speed, "overlap": overlap}


def has_gpu() -> bool:
    """Ask in another process, so that this one holds none of the GPU's memory."""
    probe = "import torch, sys; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", probe]).returncode == 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="speed | overlap", default=list(BENCHMARKS))
    parser.add_argument("--toy", action="store_true", help="run each part at a size that measures nothing")
    arguments = parser.parse_args()
    if any(name not in BENCHMARKS for name in arguments.names):
        parser.error("choose from speed and overlap")
    if "speed" in arguments.names and not arguments.toy and not has_gpu():
        parser.error("speed needs a GPU, and torch sees none. `overlap` runs on a CPU.")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    rows = [("", "measured", "target", "")]
    status = 0
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            for what, found, least in BENCHMARKS[name](Path(folder), arguments.toy):
                fault = verdict(found, least, arguments.toy)
                rows.append((what, f"{found:.3g}", str(least or ""), fault))
                if fault:
                    status = 1
    print(f"\n{aligned(rows)}")
    return status


if __name__ == "__main__":
    sys.exit(main())
