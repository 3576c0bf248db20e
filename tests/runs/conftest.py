import pytest

from samrpo.experiments.cli import main
from samrpo.experiments.launch.worker import execute
from samrpo.runs.process import StopRequest


@pytest.fixture
def launch(workspace, monkeypatch, capsys):
    """The real command, but with each run in this process. Gives the exit status and all that it printed."""

    def run_here(launcher, report):
        for job in launcher._jobs:
            with job.plan.folder.lock.try_acquire():
                job.plan.queue()
                execute(job.plan.folder, StopRequest())

    monkeypatch.setattr("samrpo.experiments.launch.local.LocalLauncher.run", run_here)
    monkeypatch.setattr("samrpo.analysis.figures.draw_curves", lambda *_: [])
    return lambda *overrides: (main(["run", *workspace.overrides, *overrides]), "".join(capsys.readouterr()))
