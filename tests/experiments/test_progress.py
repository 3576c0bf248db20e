"""The line that a launch shows for a running run."""

import pytest
from support import wait_until

from samrpo.experiments.progress import BLOCK_BYTES, _latest_activity
from samrpo.runs.folder import RunFolder


@pytest.mark.parametrize("noise", [0, 5000, *range(BLOCK_BYTES - 30, BLOCK_BYTES + 10, 5), 5 * BLOCK_BYTES])
def test_it_outlasts_any_amount_of_library_output(tmp_path, noise):
    folder = RunFolder(tmp_path)
    folder.log_file.write_text("x" * noise)
    assert _latest_activity(folder) == "starting"
    folder.log_file.write_text(f"10:00:00 samrpo: older\n10:00:01 samrpo: loading the model\n{'x' * noise}")
    assert _latest_activity(folder) == "loading the model"


def test_a_resumed_run_does_not_show_the_last_launchs_line(workspace):
    folder = workspace.plan().folder
    folder.path.mkdir(parents=True)
    folder.log_file.write_text("10:00:00 samrpo: an earlier line\n")
    launch = workspace.start()
    wait_until(lambda: folder.exists() and folder.record()["status"] == "running")
    assert _latest_activity(folder) != "an earlier line"
    assert "an earlier line" not in launch.communicate(timeout=300)[0]
