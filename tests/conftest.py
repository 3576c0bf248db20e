import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings
from needs import missing

from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.runs.process import worker_environment

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ["SAMRPO_SITE"] = "none"
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

LONGEST = (
    "verl_backend/test_vllm.py",
    "verl_backend/test_on_slurm.py",
    "verl_backend/test_gpu_benchmark.py",
    "slurm/test_sweeps.py",
    "verl_backend/test_ppo.py",
    "verl_backend/test_experiment.py",
    "slurm/test_signals.py",
)
"""The files that take minutes each, from the longest."""


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files that have the most tests.


def pytest_collection_modifyitems(items):
    """Start the longest files first and the quick ones last, so that no worker is left alone with a long one."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    ranks = {Path(__file__).parent / file: rank for rank, file in enumerate(LONGEST)}
    items.sort(key=lambda item: (ranks.get(item.path, len(ranks)), item.path not in slow))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would scan all that the tests have imported.


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and expected results, which the project does not ship."""
    if not os.environ.get("SAMRPO_TEST_DATA"):
        missing("set SAMRPO_TEST_DATA to the folder that holds data/ and expected/")
    return Path(os.environ["SAMRPO_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def hub():
    """For tests that load SmolLM2 or DistilBERT from the Hugging Face hub, or from its cache."""
    try:
        ModelSource("HuggingFaceTB/SmolLM2-135M-Instruct").pin()
    except UserError as error:
        missing(str(error))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAMRPO_CACHE", str(tmp_path_factory.mktemp("cache")))
        # With a mirror, even an empty one, no test can start a download by accident.
        patch.setenv("SAMRPO_DATA_MIRROR", str(tmp_path_factory.mktemp("empty_mirror")))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_start():
    """Spare the Pythons that tests start most of their garbage collection."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent / "quick_start"), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session", autouse=True)
def one_fork_server():
    """Let tests share a fork server. pytest names each test in a variable, and each change would start a new one."""

    def without_test_name(variables):
        environment = worker_environment(variables)
        environment.pop("PYTEST_CURRENT_TEST", None)
        return environment

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("samrpo.experiments.launch.forks.worker_environment", without_test_name)
        yield


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """What a command prints must not depend on the machine's speed."""
    monkeypatch.setattr("samrpo.experiments.launch.progress.QUIET_SECONDS", 3600)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """A folder that holds an untrained Qwen2, far smaller than even the embedded one."""
    from support import save_small_model

    return save_small_model(tmp_path_factory.mktemp("small_model"))


@pytest.fixture
def workspace(tmp_path, small_model):
    """A user's working folder, with data and a reward of their own."""
    from support import workspace_in

    with workspace_in(tmp_path, small_model) as workspace:
        yield workspace
