"""Every part of benchmarks/gpu.py at toy size, with the real vLLM, TRL and verl. No speed is checked."""

import math
import re
import subprocess
import sys
from importlib import util

import pytest
from needs import require
from support import ROOT
from verl_support import on_this_device, require_verl

pytestmark = pytest.mark.slow


def test_every_part_runs_and_every_figure_is_finite(tmp_path):
    require_verl()
    require(util.find_spec("trl"), "TRL is not installed: make install EXTRAS=dev,trl,verl")
    command = [*on_this_device(tmp_path / "notes"), sys.executable, ROOT / "benchmarks/gpu.py", "--toy"]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout

    parts, _, table = done.stdout.rpartition("\n\n")
    finished = re.findall(r"^(\w+), in \d+ s: \{", parts, re.MULTILINE)
    assert finished == ["card", "local", "bare_vllm", "trl", "verl", "overlap"]
    figures = [float(re.split(" {2,}", row)[1]) for row in table.splitlines()[1:]]
    assert len(figures) == 8
    assert all(map(math.isfinite, figures))
    assert min(figures[:6]) > 0  # Ratios of rates.
