import pytest
from slurm_support import SlurmCluster


@pytest.fixture(scope="package")
def cluster():
    with SlurmCluster() as cluster:
        yield cluster


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.clear()


@pytest.fixture
def workspace(workspace):
    """Its runs train the embedded model. For any other, each launch would import torch to check the prompts."""
    workspace.overrides = [override for override in workspace.overrides if not override.startswith("model.path=")]
    return workspace
