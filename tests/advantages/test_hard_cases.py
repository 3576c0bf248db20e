import numpy as np
import pytest
import torch
from methods_support import OF_REWARDS_ALONE
from numpy.testing import assert_allclose

from samrpo import Objective, compute_advantages
from samrpo.advantages import CONVENTIONS
from samrpo.advantages.batch import Batch
from samrpo.advantages.diagnostics import diagnose

every_method = pytest.mark.parametrize("method", OF_REWARDS_ALONE)
every_convention = pytest.mark.parametrize("convention", CONVENTIONS)


def arguments(*columns, groups=None, convention="paper", high=10):
    rows = list(zip(*columns, strict=True))
    return {
        "rewards": rows,
        "groups": [0] * len(rows) if groups is None else groups,
        "objectives": [Objective(name, high=high) for name in "abc"[: len(columns)]],
        "convention": convention,
        "lengths": range(1, len(rows) + 1),
    }


def estimate(*columns, method="gdpo", **settings):
    return compute_advantages(**arguments(*columns, **settings), method=method)


def diagnostics(*columns, method="gdpo", **settings):
    batch = Batch.checked(**arguments(*columns, **settings))
    return diagnose(batch, estimate(*columns, method=method, **settings))


@pytest.mark.parametrize("method", ["grpo", "gdpo", "dvao"])
@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_reward_stays_out_of_the_statistics(method, missing):
    assert_allclose(estimate([1, 0, missing, 1], method=method).raw, [0.7071, -1.4142, 0, 0.7071], atol=1e-4)


def test_a_missing_reward_leaves_other_objectives_alone_and_is_counted():
    columns = [1, 0, None, 1], [0, 0, 1, 1]
    assert_allclose(estimate(*columns).raw - estimate(columns[0]).raw, [-1, -1, 1, 1])
    logged = diagnostics(*columns)
    assert (logged["missing/a"], logged["missing/b"]) == (1, 0)
    assert logged["reward/a"] == pytest.approx(2 / 3)


@every_method
@every_convention
@pytest.mark.parametrize(
    "columns",
    [
        pytest.param([[1, None, 1]], id="missing is not zero"),
        pytest.param([[1, None, 1], [3, 3, 3]], id="nor beside another objective"),
        pytest.param([[None, None]], id="nothing scored"),
        pytest.param([np.full(7, 0.7, dtype=np.float32)], id="float32"),
        pytest.param([[10, 10], [10, 10]], id="every objective at its ceiling"),
        pytest.param([[0.1 + 0.2, 0.3]], id="rounding"),
        pytest.param([[4]], id="one rollout"),
    ],
)
def test_no_spread_gives_exact_zeros(columns, method, convention):
    assert not estimate(*columns, method=method, convention=convention).advantages.any()


@every_convention
def test_rounding_noise_is_never_scaled_up(convention):
    assert not estimate([1, 0, 0], [0, 1, 1], convention=convention).advantages.any()
    assert not estimate([1e6 + 1, 1e6, 1e6], [0, 1, 1], convention="paper").advantages.any()
    assert not estimate([0.1, 0.3], [0.2, 0], method="grpo", convention=convention).advantages.any()


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e200])
def test_a_real_difference_counts_at_any_scale(scale):
    assert_allclose(estimate([scale, 3 * scale]).advantages, [-1, 1])


@pytest.mark.parametrize("groups", [list("ababb"), [(1, 2), None, (1, 2), None, None], torch.tensor([7, 3, 7, 3, 3])])
def test_groups_are_ids(groups):
    assert estimate([0, 4, 1, 4, 4], groups=groups).raw.tolist() == [-1, 0, 1, 0, 0]


def test_constant_and_leftover_groups_get_exactly_zero_but_not_under_verl():
    rewards, groups = [0.1, 0.7, 0.2, 0.3, 0.3, 0.9], list("aaabbc")
    assert estimate(rewards, groups=groups).advantages[3:].tolist() == [0, 0, 0]
    assert estimate(rewards, groups=groups, convention="verl").advantages[3:].all()


def test_tied_totals_are_still_signal():
    columns = [2, 0], [0, 1], [0, 1]
    assert estimate(*columns, method="grpo").advantages.tolist() == [0, 0]
    assert estimate(*columns).advantages.tolist() == [-1, 1]
    assert estimate(*columns).keep.all()
    assert diagnostics(*columns, method="grpo")["share/groups_without_signal"] == 0


def test_density_is_the_fraction_of_groups_in_which_a_reward_varies():
    logged = diagnostics([0, 1, 1, 0, 1, 1], [0, 1, 1, 1, None, 0], method="gdpo", groups="aabbcc")
    assert [value for name, value in logged.items() if name.startswith("density/")] == [2 / 3, 1 / 3]


def test_shares():
    # The first group is the paper's Figure 1, and the second is constant.
    columns = [97, 99, 100, 98, 100, 100], [0, 1, 0, 5, 0, 0]
    logged = diagnostics(*columns, method="sa_mrpo", groups="aaaabb", high=100)
    assert logged["share/conflicts"] == 3 / 6
    assert logged["share/reversed"] == 2 / 6
    assert logged["share/groups_without_signal"] == 1 / 2
    assert logged["share/kept"] == 1
    assert diagnostics(*columns, method="gd2po_hard", groups="aaaabb")["share/kept"] == 3 / 6


def test_bounds_bind_only_methods_that_read_them():
    assert estimate([-5, 50]).raw.tolist() == [-1, 1]
    assert estimate([0, 50], method="saw").advantages.tolist() == [-1, 1]
    assert estimate(np.float32([0, 0.3]), method="sa_mrpo", high=0.3).advantages.tolist() == [-1, 1]
    assert np.isnan(estimate([0, 1], high=None).saturation).all()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rewards": [[0, np.inf], [0, 1]]}, "Objective b.*infinite"),
        ({"rewards": [[0, 11], [0, 1]]}, "Objective b.*high"),
        ({"rewards": [[-1, 1], [0, 1]], "method": "saw"}, "Objective a.*low"),
        ({"rewards": [[0, 1], [0]]}, "rewards"),
        ({"rewards": [[0, "good"], [0, 1]]}, "rewards"),
        ({"rewards": [0, 1]}, "rewards"),
        ({"rewards": [[0], [1]]}, "rewards"),
        ({"rewards": np.zeros((0, 2)), "groups": []}, "rewards"),
        ({"groups": [0]}, "groups"),
        ({"groups": np.zeros((2, 1))}, "groups"),
        ({"lengths": [1]}, "lengths"),
        ({"lengths": [1, -1]}, "lengths"),
        ({"lengths": None, "convention": "verl"}, "lengths"),
        ({"objectives": [Objective("a"), Objective("a")]}, "objectives"),
        ({"objectives": [Objective("a"), Objective("b", low=None, high=None)]}, "Objective b.*bounds"),
        ({"gamma": -0.5}, "gamma"),
        ({"gamma": np.nan}, "gamma"),
        ({"gama": 1}, "Did you mean gamma"),
        ({"method": "gd2po_snr", "tau": 2}, "tau"),
        ({"method": "samrpo"}, "Did you mean sa_mrpo"),
        ({"convention": "mine"}, "convention"),
    ],
)
def test_bad_arguments_are_named(change, named):
    with pytest.raises(ValueError, match=named):
        compute_advantages(**arguments([0, 1], [1, 0]) | change)


@pytest.mark.parametrize("settings", [{"weight": -1}, {"weight": np.nan}, {"low": 1}, {"high": np.inf}])
def test_bad_objectives_are_named(settings):
    with pytest.raises(ValueError, match="Objective brevity"):
        Objective("brevity", **settings)
