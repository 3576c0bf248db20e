import pytest
from invented import invent_folder, sweep_configs

from samrpo.runs.labels import label_runs


def record(root, overrides):
    return invent_folder(root, *sweep_configs("train.steps=1", "data.eval=[]", *overrides.split())).record()


def test_a_label_has_what_its_own_run_changed_and_no_other_runs_options(tmp_path):
    expected = {
        "method=dapo": "dapo",
        "method=gdpo_matched gamma=1": "gdpo_matched gamma=1",
        "method=saw method.filter=hard": "saw filter=hard",
        "method=sa_guarded +method.floors.length=null": "sa_guarded gamma=0.5 floors.length=None",
        "method=gd2po_snr": "gd2po_snr",
        "method=gd2po_snr method.tau=0.5": "gd2po_snr tau=0.5",
        "method=gdpo +task.objectives.length.schedule=[1,0.5]": "gdpo length.schedule=[1,0.5]",
        "+method.gammas.length=1": "sa_mrpo gamma=0.5 gammas.length=1",
        "method.gamma_schedule=[0,1] method.smoothing=0.9": "sa_mrpo gamma=0.5 gamma_schedule=[0,1] smoothing=0.9",
        "": "sa_mrpo gamma=0.5",
    }
    assert label_runs([record(tmp_path, overrides) for overrides in expected]) == list(expected.values())


def test_a_changed_method_says_so_even_alone(tmp_path):
    assert label_runs([record(tmp_path, "method=saw method.filter=hard")]) == ["saw filter=hard"]


@pytest.mark.parametrize("change", ["smoothing=0.9", "online_bounds=True"])
def test_a_run_from_before_an_option_existed_is_labelled_as_one_at_its_default(tmp_path, change):
    old = record(tmp_path, "seed=1") | {"method_options": {"gamma": 0.5}}
    old["config"]["method"] = {"name": "sa_mrpo", "convention": "paper", "tau": 0.8, "drop": True, "reweight": True}
    labels = label_runs([old, record(tmp_path, ""), record(tmp_path, f"method.{change}")])
    assert labels == ["sa_mrpo gamma=0.5", "sa_mrpo gamma=0.5", f"sa_mrpo gamma=0.5 {change}"]


def test_a_label_shows_what_only_the_identity_holds(tmp_path):
    records = [record(tmp_path, f"seed={seed}") for seed in range(3)]
    for each, hub in zip(records, ("a/small", "a/large"), strict=False):
        each["config"]["task"]["objectives"]["length"]["options"]["model"] = hub
        each["identity"]["objectives"]["length"]["options"]["model"] = {"hub": hub}
    shown = [label.removeprefix("sa_mrpo gamma=0.5") for label in label_runs(records)]
    assert shown == [" length.options.model.hub=a/small", " length.options.model.hub=a/large", ""]


def test_an_objective_that_some_lack_marks_the_fewer_and_a_path_loses_its_folders(tmp_path):
    mine = "+task.objectives.mine.reward=mine.reward +task.objectives.mine.options.file=/home/me/"
    others = ["", "", "~task.objectives.length", f"{mine}a.txt", f"{mine}b.txt"]
    assert label_runs([record(tmp_path, f"method=gdpo {overrides}") for overrides in others]) == [
        *("gdpo", "gdpo", "gdpo ~length"),
        *(f"gdpo +mine mine.options.file={name}" for name in ("a.txt", "b.txt")),
    ]


def test_many_options_are_counted_and_only_those_that_vary_are_named(tmp_path):
    options = "method=ctwa +method.covariances={correctness:0.1,length:0.1} +method.ceilings={correctness:1,length:1}"
    first = record(tmp_path, options)
    assert label_runs([first, record(tmp_path, "method=gdpo")]) == ["ctwa (4 options)", "gdpo"]
    faster = record(tmp_path, f"{options} method.ctwa_rate=0.5")
    assert label_runs([first, faster]) == ["ctwa (4 options)", "ctwa ctwa_rate=0.5 (4 options)"]
