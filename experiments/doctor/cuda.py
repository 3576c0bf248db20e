"""Check what using a GPU takes: a torch that fits the card and the driver, and a C compiler for Triton."""

import json
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from samrpo.experiments.doctor.finding import Finding
from samrpo.experiments.doctor.software import BUILD_GPU_ENVIRONMENT
from samrpo.experiments.launch.machine import Gpu
from samrpo.runs.process import CommandError, run_command

TORCH_PROBE = "samrpo.experiments.doctor.torch_probe"
TORCH_SECONDS = 90
OLDEST_DRIVERS = {"12": 525, "13": 580}
"""The oldest driver that each major version of CUDA runs on."""


def check_torch(gpus: Sequence[Gpu], needed: bool) -> Iterator[Finding]:
    try:
        output = run_command(sys.executable, "-P", "-m", TORCH_PROBE, seconds=TORCH_SECONDS)
    except CommandError as error:
        yield Finding(f"torch does not start: {error}.", BUILD_GPU_ENVIRONMENT, needed)
        return
    probe = json.loads(output.splitlines()[-1])
    if probe["error"]:
        cause, remedy = _diagnose(probe, gpus)
        yield Finding(f"torch cannot use them: {cause}.", remedy, needed)


def check_compiler(needed: bool) -> Finding:
    """Build an empty Python extension as Triton does, on which vLLM and torch.compile rely."""
    remedy = "Triton compiles GPU kernels with it. environment.yml has gcc and Python's headers; or set CC to your own."
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not compiler:
        return Finding("There is no C compiler.", remedy, needed)
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        return Finding(f"The C compiler needs Python.h, which is not in {headers}.", remedy, needed)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "empty.c")
        source.write_text("#include <Python.h>\n")
        try:
            run_command(compiler, str(source), "-shared", "-fPIC", f"-I{headers}", "-o", f"{folder}/empty.so")
        except CommandError as error:
            return Finding(f"The C compiler {compiler} does not work: {error}.", remedy, needed)
    return Finding(f"The C compiler {compiler} works.")


def _diagnose(probe: dict[str, Any], gpus: Sequence[Gpu]) -> tuple[str, str]:
    """Return why torch failed, and the remedy. The card is checked first, as no driver helps one that is too old."""
    torch = f"torch {probe['version']}"
    if not probe["cuda"]:
        return f"{torch} is built without CUDA", BUILD_GPU_ENVIRONMENT

    built_for = re.findall(r"sm_(\d+)", probe["architectures"])  # As in "sm_75 sm_80 compute_120".
    oldest = min(map(int, built_for), default=0)
    capabilities = _capabilities()
    for gpu in gpus:
        if gpu.name in capabilities and capabilities[gpu.name] < oldest:
            cause = f"the {gpu.name} is sm_{capabilities[gpu.name]}, and {torch} has no kernels below sm_{oldest}"
            return cause, "Use a newer card. Or install torch's CUDA 12.6 build, and use backend=local without vLLM."

    driver = gpus[0].driver
    oldest_driver = OLDEST_DRIVERS.get(probe["cuda"].partition(".")[0], 0)
    if int(driver.partition(".")[0]) < oldest_driver:
        cause = f"driver {driver} is too old for {torch}, which is built for CUDA {probe['cuda']}"
        return cause, f"Install driver {oldest_driver} or later."
    return probe["error"], "Look for other processes and for faults in `nvidia-smi`."


def _capabilities() -> dict[str, int]:
    """Return each card's compute capability by its name, as 70 for sm_70. Old drivers do not report it."""
    try:
        listing = run_command("nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader")
    except CommandError:
        return {}
    cards = re.findall(r"^(.+), (\d+)\.(\d)$", listing, re.MULTILINE)  # As in "Tesla V100, 7.0".
    return {name: int(major + minor) for name, major, minor in cards}
