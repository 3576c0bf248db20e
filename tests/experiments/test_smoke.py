"""A smoke run tries the update, even where its rewards give no signal."""

import pytest
import torch
from safetensors.torch import load_file

from samrpo.advantages import METHODS
from samrpo.analysis import load_samples

pytestmark = pytest.mark.slow

NO_SIGNAL = "~task.objectives.letters", "train.steps=1", "data.eval=[]", "optim.lr=1e-6"


def moved(folder, model):
    before, after = (load_file(path / "model.safetensors") for path in (model, folder.checkpoints.final))
    return any(not torch.equal(before[name], after[name]) for name in before)


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if not (method.critic or method.twin)])
def test_with_no_signal_every_method_takes_a_step_and_says_how(workspace, small_model, method):
    folder = workspace.train(*NO_SIGNAL, "scale=smoke", f"method={method}", "method.overlong=0")
    (line,) = folder.metrics.read()
    assert (line["share/groups_without_signal"], line["smoke/random_advantages"]) == (1, 1)
    assert line["grad_norm"] > 0
    assert moved(folder, small_model)
    warnings = " ".join(folder.record()["warnings"])
    assert "random ones" in warnings and "nothing was learned" in warnings


@pytest.mark.parametrize("scale", ["full", "one_gpu"])
def test_no_other_scale_does(workspace, small_model, scale):
    folder = workspace.train(*NO_SIGNAL, f"scale={scale}")
    assert (folder.metrics.read()[0]["grad_norm"], moved(folder, small_model)) == (0, False)


def test_real_advantages_are_left_alone(workspace):
    smoke, full = (workspace.train("train.steps=1", f"scale={scale}") for scale in ("smoke", "full"))
    assert smoke.metrics.read()[0]["smoke/random_advantages"] == 0
    assert load_samples(smoke.path)["advantage"].tolist() == load_samples(full.path)["advantage"].tolist()
