import pytest


@pytest.fixture
def programs(tmp_path_factory, monkeypatch):
    """An empty PATH, and a way to put shell scripts on it. No real Slurm or driver can then be asked."""
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", str(folder))

    def install(**scripts):
        for name, script in scripts.items():
            path = folder / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)

    return install


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def launched(monkeypatch):
    """The configs of each launch, which goes no further."""
    launches = []
    monkeypatch.setattr("samrpo.experiments.launch.sweep.run_sweep", lambda configs: launches.append(configs) or 0)
    return launches
