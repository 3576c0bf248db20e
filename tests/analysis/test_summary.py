import pytest
from invented import invent_folder, sweep_configs
from support import ROOT

from samrpo.analysis import load_evaluations, load_metrics, load_runs
from samrpo.analysis.figures import draw_curves
from samrpo.analysis.summary import summary_table
from samrpo.errors import UserError
from samrpo.runs.tables import write_table

pytestmark = pytest.mark.slow


def invent_run(workspace, overrides, before=(0, 0), after=(1, 0), status="complete"):
    """A folder with known scores."""
    plan = workspace.plan("train.steps=2", *overrides.split())
    plan.queue()
    for step, scores in ((0, before), (2, after)) if plan.config.data.eval else ():
        place = {"step": step, "benchmark": "held", "tokens": 4}
        rows = [place | {"problem": problem, "reward/letters": score} for problem, score in enumerate(scores)]
        write_table(plan.folder.eval_file(step, 0), rows)
    for step in (1, 2):
        metrics = {f"{kind}/letters": step / 4 for kind in ("reward", "saturation", "weight")}
        plan.folder.metrics.append({"step": step, "tokens/mean": 3, **metrics})
    plan.folder.update(status=status)
    return plan.folder.path


def lines(folders):
    return [" ".join(line.split()) for line in summary_table(folders).splitlines()]


def test_tasks_that_share_no_benchmark_are_labelled_apart(tmp_path):
    configs = [*sweep_configs("method=grpo,gdpo"), *sweep_configs("experiment=smollm", "method=gdpo")]
    table = lines([invent_folder(tmp_path, config).path for config in configs])
    assert [line.split(" 1 ")[0] for line in table if " 1 " in line] == ["grpo", "gdpo", "gdpo"]


def test_means_and_spread_are_over_seeds_and_missing_seeds_are_named(workspace):
    folders = [
        invent_run(workspace, "gamma=0 seed=0", after=(1, 0)),
        invent_run(workspace, "gamma=0 seed=1", after=(1, 1)),
        invent_run(workspace, "gamma=1 seed=0", after=(0.25, float("nan"))),
        invent_run(workspace, "gamma=1 seed=1", status="failed"),
        invent_run(workspace, "gamma=2 seed=0", status="running"),
    ]
    assert lines(folders)[:8] == [
        "Held out: held",
        "seeds letters tokens",
        "sa_mrpo gamma=0 2 0.000 -> 0.750 ± 0.354 4.0 -> 4.0 ± 0.0",
        "sa_mrpo gamma=1 1 of 2 0.000 -> 0.250 (50% unscored) 4.0 -> 4.0",
        "sa_mrpo gamma=2 0 of 1 - -",
        "",
        "Missing: sa_mrpo gamma=1 seed=1 (failed)",
        "Missing: sa_mrpo gamma=2 seed=0 (interrupted)",
    ]


def test_without_evaluation_the_table_shows_training_rewards(workspace):
    assert lines(invent_run(workspace, "data.eval=[]"))[2] == "sa_mrpo gamma=0.5 1 0.250 -> 0.500 3.0 -> 3.0"


def test_dapos_penalty_is_no_score_of_the_task(tmp_path):
    for config in sweep_configs("method=gdpo,dapo", "data.eval=[]", "train.steps=4"):
        invent_folder(tmp_path, config)
    assert lines(tmp_path)[1] == "seeds correctness format length tokens"
    assert "overlong" not in summary_table(tmp_path)


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ("method=gdpo", "method=gd2po_snr method.tau=0.5", ["gdpo", "gd2po_snr tau=0.5"]),
        ("method=gdpo", "method=gdpo loss.kl=0.1", ["gdpo", "gdpo loss.kl=0.1"]),
        ("method=gdpo", "method=gdpo seed=1 train.save_every=1", ["gdpo", "gdpo"]),
        ("method=saw", "method=saw data.train=sums", ["saw data.train=train.jsonl", "saw data.train=sums"]),
        ("method=saw", "method=saw task.objectives.length.weight=2", ["saw", "saw length.weight=2"]),
    ],
)
def test_labels_say_what_varied(workspace, first, second, labels):
    assert load_runs([invent_run(workspace, first), invent_run(workspace, second)])["label"].tolist() == labels


def test_runs_from_before_and_after_a_reward_was_corrected_are_never_averaged(workspace):
    invent_run(workspace, "seed=0")
    with (workspace.path / "my_rewards.py").open("a") as file:
        file.write("CORRECTED = True\n")
    invent_run(workspace, "seed=1")
    assert load_runs("outputs")["label"].nunique() == 2


def test_runs_with_different_objectives_and_lengths_share_a_figure(tmp_path):
    invent_folder(tmp_path, *sweep_configs("~task.objectives.length", "train.steps=1"))
    invent_folder(tmp_path, *sweep_configs("train.steps=6"))
    assert [path.name for path in draw_curves(tmp_path, tmp_path)] == ["rewards.png", "weights.png"]
    assert load_metrics(tmp_path).groupby("run")["reward/length"].count().sort_values().tolist() == [0, 6]


def test_an_objective_and_a_metric_of_one_name_have_different_headings(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    invent_folder(tmp_path, *sweep_configs("train.steps=4", "+task.metrics.format.reward=math_format"))
    assert lines(tmp_path)[1] == "seeds correctness format length format (metric) tokens"


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("nowhere", "There is no folder .*nowhere"),
        ("README.md", "There is no folder .*README.md"),
        ("results/study", "study is an export.*load_results"),
        ("results", "study is an export.*load_results"),
    ],
)
def test_loaders_explain_a_path_that_has_no_run_folders(where, message):
    with pytest.raises(UserError, match=message):
        load_runs(ROOT / where)


def test_loaders_name_what_they_cannot_read(workspace):
    with pytest.raises(UserError, match="no runs in"):
        load_runs(workspace.path)
    (invent_run(workspace, "") / "eval/step-000002-0.parquet").write_text("torn")
    with pytest.raises(UserError, match=r"step-000002-0\.parquet is damaged"):
        load_evaluations("outputs")
