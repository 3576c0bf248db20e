"""`samrpo diff`, `replay` and `samples`, and what a run says of its time and cost."""

import json
import re
import shutil

import pytest
from support import StopAt, snapshot

import samrpo
from samrpo.analysis import load_metrics, load_samples
from samrpo.experiments.cli import main
from samrpo.tasks.datasets import load_dataset

pytestmark = pytest.mark.slow

NOISY = "import time\ndef score(prompts): return [time.time_ns() % 997 / 997 * SIZE for _ in prompts]"


def command(capsys, *words):
    status = main(list(map(str, words)))
    return status, re.sub(" +", " ", "".join(capsys.readouterr()))


def edit_provenance(run, **changes):
    run.update(provenance=run.record()["provenance"] | changes)


def test_diff_names_what_differs_and_the_first_step_that_does(workspace, capsys):
    first, second = workspace.train(), workspace.train("optim.lr=0.02", "data.eval=[train.jsonl]")
    edit_provenance(second, commit="abc", packages=first.record()["provenance"]["packages"] | {"torch": "0.1"})
    status, output = command(capsys, "diff", first.path, second.record()["id"])
    assert (status, "optim.lr 0.01 0.02" in output, "Metrics part at step 1: A B\n lr 0.01 0.02" in output) == (
        0,
        True,
        True,
    )
    for expected in (
        r'commit \S+ "abc"',
        r'torch \S+ "0.1"',
        "Data: A B\n eval",
        "Hardware: the same",
        "final weights",
    ):
        assert re.search(expected, output), output

    later = workspace.train("task.objectives.letters.schedule=[1,1,1,1,0,0]")
    assert "Metrics part at step 5:" in command(capsys, "diff", first.path, later.path)[1]
    assert command(capsys, "diff", first.path, first.path)[1].count("the same") == 7
    assert command(capsys, "diff", first.path, "outputs") == (2, "error: outputs holds 3 runs. Name one.\n")


def test_a_replay_is_identical_and_is_no_run_of_the_folder(workspace, capsys):
    run = workspace.train("train.steps=2")
    edit_provenance(run, packages=run.record()["provenance"]["packages"] | {"numpy": "0.1"})
    before = snapshot(run.path)
    status, output = command(capsys, "replay", run.path)
    assert (status, "The replay is identical" in output, 'numpy "0.1"' in output) == (0, True, True), output
    assert (workspace.runs(), snapshot(run.path), workspace.reward_calls()) == ([run], before, 2 * (2 + 2))


def test_a_results_folder_from_python_replays_wherever_it_is_copied(workspace, launch, capsys, small_model):
    settings = {
        "model": {"path": str(small_model)},
        "train": {"steps": 1, "prompts_per_step": 2, "group_size": 2, "max_response_tokens": 4},
        "code_dir": "scripts",
        "cluster": {"threads": 1},
    }
    (workspace.path / "scripts").mkdir()
    rewards = {"even": lambda completions: [len(text) % 2 for text in completions]}
    run = samrpo.train(settings, rewards, data=[{"prompt": "a"}, {"prompt": "b"}], eval_data=[{"prompt": "c"}])
    moved = workspace.path / "far/away"
    shutil.move("outputs", moved)
    shutil.rmtree("scripts")
    status, output = command(capsys, "replay", moved / "runs" / run.folder.name)
    assert (status, "The replay is identical" in output) == (0, True), output


def test_a_replay_that_differs_says_where(workspace, launch, capsys):
    (workspace.path / "noisy.py").write_text(NOISY.replace("SIZE", "1"))
    run = workspace.train("task.objectives.noise.reward=noisy.score", "train.steps=2")
    status, output = command(capsys, "replay", run.path)
    assert (status, "Metrics part at step 1: A B\n reward/noise" in output) == (1, True), output
    assert "predates" not in output
    run.update(versions=run.record()["versions"] | {"samrpo": 4})
    status, output = command(capsys, "replay", run.path)
    assert (status, "predates a correction to samrpo, which may be why" in output) == (1, True), output


@pytest.mark.parametrize(
    ("file", "message"), [("train.jsonl", "the training data"), ("my_rewards.py", "the code of letters")]
)
def test_a_replay_first_checks_the_record(workspace, capsys, file, message):
    run = workspace.train("train.steps=1")
    (workspace.path / file).write_text((workspace.path / file).read_text() + "\n")
    load_dataset.cache_clear()
    status, output = command(capsys, "replay", run.path)
    assert (status, message in output, (workspace.path / "outputs/.replays").exists()) == (2, True, False)


def test_on_a_gpu_a_replay_is_judged_by_the_seeds(workspace, launch, capsys):
    (workspace.path / "shifted.py").write_text(
        "import pathlib, random\n"
        "def score(prompts): return [random.random() + float(pathlib.Path('shift').read_text())] * len(prompts)"
    )

    def replay(shift):
        (workspace.path / "shift").write_text(shift)
        return command(capsys, "replay", run.path)

    settings = "task.objectives.noise={reward:shifted.score,weight:0,high:99}", "train.steps=1"
    (workspace.path / "shift").write_text("0")
    run = workspace.train(*settings)
    edit_provenance(run, hardware={"gpus": ["NVIDIA H100"], "threads": 1})
    status, output = replay("0.001")
    assert (status, "no other seed" in output) == (1, True)
    (workspace.path / "shift").write_text("0")
    for seed in (1, 2, 3):
        workspace.train(*settings, f"seed={seed}")
    status, output = replay("0.001")
    assert (status, "judged against the spread over seeds" in output) == (0, True), output
    status, output = replay("50")
    assert (status, "The replay is beyond that spread in: held noise.\n" in output) == (1, True)


def test_samples_shows_whole_groups_and_no_control_characters(workspace, capsys):
    run = workspace.train("log.samples_every=3", "train.max_response_tokens=30")
    assert main(["samples", run.record()["id"], "--step", "3"]) == 0
    output, rows = capsys.readouterr().out, load_samples(run.path).query("step == 3")
    assert sorted(re.findall(r"^advantage (\S+) .* letters (\S+)", output, re.MULTILINE)) == sorted(
        (f"{advantage:+.3f}", f"{reward:.3g}")
        for advantage, reward in zip(rows["advantage"], rows["reward/letters"], strict=True)
    )
    assert not "".join(rows["response"]).isprintable() and re.sub("[\n\t]", "", output).isprintable()
    assert "Step 6, group 2" in command(capsys, "samples", run.path)[1]
    assert command(capsys, "samples", run.path, "--step", 2)[1].endswith("those of the steps 1, 3, 6.\n")
    assert command(capsys, "samples", workspace.train("train.steps=0").path)[0] == 2


def test_a_step_logs_where_its_time_went(workspace):
    (workspace.path / "slow.py").write_text(
        "import time\ndef score(prompts): return time.sleep(0.2) or [0] * len(prompts)"
    )
    metrics = load_metrics(
        workspace.train("task.objectives.slow.reward=slow.score", "train.steps=2", "eval.every=1").path
    )
    stages = metrics[["time/sample", "time/grade", "time/update"]]
    assert (stages > 0).all(axis=None) and (metrics["time/grade"] >= 0.2).all()
    assert (stages.sum(axis=1) <= metrics["time/step"]).all()
    assert (metrics["time/tokens_per_second"] * metrics["time/sample"]).tolist() == pytest.approx(
        8 * metrics["tokens/mean"]
    )


def with_step_seconds(run, seconds):
    run.metrics.path.write_text(
        "".join(json.dumps(line | {"time/step": seconds}) + "\n" for line in run.metrics.read())
    )
    return run


def test_status_shows_the_time_left_and_fits_a_long_error_to_a_terminal(workspace, capsys, monkeypatch):
    run = with_step_seconds(workspace.train(stop=StopAt(workspace.plan().folder, 2)), 1800)
    assert command(capsys, "status")[1].endswith("interrupted 2/6 - about 2.0 h left\n")

    error = f"The key is not among its parts. Choose from: {'another_key, ' * 50}"
    run.update(status="failed", error=error)
    assert error.strip() in command(capsys, "status")[1]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    assert main(["status"]) == 0
    _, row, *note = capsys.readouterr().out.splitlines()
    assert (row.split()[1:], len(note), max(map(len, note)) <= 80) == (["failed", "2/6", "-"], 3, True)
    assert note[0].startswith("  The key is not") and note[-1].endswith("[...]")


def test_a_dry_run_says_which_kind_of_estimate_it_gives(workspace, launch):
    longer = "--dry-run", "-m", "seed=1,2", "train.steps=12"
    assert "No finished run is like them" in launch(*longer)[1]
    run = with_step_seconds(workspace.train(), 600)
    size = 2 * sum(file.stat().st_size for file in run.path.rglob("*") if file.is_file()) / 1e6
    assert (
        f"finished runs like them, 2 would take about 4.0 h on CPUs (no GPU-hours), and {size:.1f} MB"
        in launch(*longer)[1]
    )
    edit_provenance(run, hardware={"gpus": ["NVIDIA H100"] * 2})
    output = launch(*longer, "train.group_size=4,8", "cluster=slurm", "backend.device=cuda")[1]
    assert "an estimate from their time limits" in output and "Measured" not in output
    assert "2 would take about 8.0 GPU-hours" in launch(*longer)[1]


def test_a_replay_waits_for_its_job_unless_it_is_told_not_to(workspace, monkeypatch):
    run, waits = workspace.train("train.steps=1", "cluster.wait=false"), []
    monkeypatch.setattr(
        "samrpo.experiments.commands.replay.launch_plans", lambda plans: waits.append(plans[-1].config.cluster.wait)
    )
    main(["replay", str(run.path)])
    main(["replay", str(run.path), "cluster.wait=false"])
    assert waits == [True, False]
