"""A method that a user wrote against release 0.1 runs without an edit, which would change its runs' ids."""

from importlib import import_module

import pytest
from support import ROOT

from samrpo import Method, Objective, compute_advantages
from samrpo.advantages import METHODS

RELEASED = dict(line.split(": ") for line in (ROOT / "tests/formats/1/advantages.txt").read_text().splitlines())


@pytest.mark.parametrize("module", RELEASED)
def test_every_module_of_the_first_release_has_its_names(module):
    imported = import_module(f"samrpo.advantages.{module}")
    assert imported is getattr(import_module("samrpo.advantages"), module)
    assert [name for name in RELEASED[module].split() if not hasattr(imported, name)] == []


def test_names_that_two_modules_shared_keep_their_values():
    from samrpo.advantages import guard, influence

    assert (guard.DEFAULT_RATE, influence.DEFAULT_RATE) == (0.25, 0.1)


def test_renamed_attributes_keep_their_values():
    def weigh(batch, saturation_K, memory):
        return batch.weights_K * batch.votes_N.sum() * batch.convention.tokens_vote

    result = compute_advantages([[0], [1]], [0, 0], [Objective("a")], Method(weigh=weigh), "verl", lengths=[2, 3])
    assert result.weights.tolist() == [5]
    assert METHODS["gd2po_snr"].options == {"tau": 0.8, "drop": True, "reweight": True}
