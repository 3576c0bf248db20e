"""Several sources, mapped columns, and objectives that apply to some sources."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import StopAt, logged

from samrpo.analysis import load_evaluations, load_metrics, load_samples
from samrpo.config import SourceConfig
from samrpo.experiments.cli import main
from samrpo.records import Problem
from samrpo.tasks.datasets import load_dataset
from samrpo.tasks.mixture import DataOrder

MIXTURE = (
    "data.train=[{path:train.jsonl,weight:3},{path:chat.csv,label:advice,columns:{prompt:Ask}}]",
    "task.objectives.correctness.only=[train]",
    "task.objectives.polite={reward:polite.score,only:[advice]}",
    "train.prompts_per_step=4",
    "log={samples_every:1,sample_groups:9}",
)


@pytest.fixture
def mixed(workspace):
    (workspace.path / "chat.csv").write_text("Ask,tone\nHelp me,warm\nAnd me,cold\n")
    (workspace.path / "polite.py").write_text("def score(tone): return [len(word) / 4 for word in tone]")
    return workspace


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 9)), min_size=2, max_size=4), st.integers(1, 12))
def test_each_source_gets_its_share_and_goes_through_its_rows_in_whole_epochs(sources, per_step):
    problems = [Problem("", source=str(n)) for n, (size, _) in enumerate(sources) for _ in range(size)]
    shares = {str(n): weight / sum(weight for _, weight in sources) for n, (_, weight) in enumerate(sources)}
    rows = [row for step in range(1, 11) for row in DataOrder(problems, shares, per_step, seed=0).rows(step)]
    assert rows == DataOrder(problems, shares, len(rows), seed=0).rows(1)
    for label, share in shares.items():
        own, size = [row for row in rows if problems[row].source == label], sources[int(label)][0]
        assert abs(len(own) - share * len(rows)) <= len(sources) / 2
        assert all(len(set(epoch := own[n : n + size])) == len(epoch) for n in range(0, len(own), size))


@pytest.mark.slow
def test_a_mixture_trains_each_objective_on_its_sources_and_resumes_exactly(mixed):
    whole = mixed.train(*MIXTURE)
    samples, metrics = load_samples(whole.path), load_metrics(whole.path)
    is_advice = samples["prompt"].str.endswith("me")
    assert samples["reward/correctness"].isna().equals(is_advice) and samples["reward/polite"].notna().equals(is_advice)
    assert set(metrics["source/advice/share"]) == {0.25}
    assert metrics["source/advice/reward/letters"].tolist() == pytest.approx(
        samples[is_advice].groupby("step")["reward/letters"].mean().tolist()
    )
    assert "source/advice/reward/correctness" not in metrics
    # held.jsonl belongs to no source, so only a reward that uses references follows it there.
    assert load_evaluations(whole.path)[["reward/correctness", "reward/polite"]].count().tolist() == [8, 0]

    elsewhere = *MIXTURE, "results_dir=stopped"
    assert mixed.train(*elsewhere, stop=StopAt(mixed.plan(*elsewhere).folder, 3)).status() == "interrupted"
    assert logged(mixed.train(*elsewhere)) == logged(whole)
    mixed.train(*MIXTURE, "data.train.0.weight=1")
    assert main(["report", "--export", "export"]) == main(["report", "--results", "export", "--out", "again"]) == 0
    assert "train.jsonl:3+advice" in (mixed.path / "again/report.html").read_text()


def test_without_weights_an_epoch_has_every_row_once(mixed):
    run = mixed.train(*MIXTURE, "data.train.0.weight=null", "train.epochs=1", "train.steps=null")
    assert Counter(load_samples(run.path)["prompt"].value_counts()) == {4: 8}


def test_a_benchmark_with_a_sources_label_gets_that_sources_objectives(mixed):
    run = mixed.train(*MIXTURE, "data.eval=[{path:chat.csv,label:advice,columns:{prompt:ask}}]", "train.steps=1")
    table = load_evaluations(run.path)
    assert (set(table["benchmark"]), table[["reward/correctness", "reward/polite"]].count().tolist()) == (
        {"advice"},
        [0, 8],
    )


def test_what_changes_a_mixtures_id(mixed):
    assert mixed.plan("data.train=[{path:train.jsonl,weight:2,label:any}]").id == mixed.plan().id
    assert mixed.plan(*MIXTURE, "data.train.0.weight=0.3", "data.train.1.weight=0.1").id == mixed.plan(*MIXTURE).id
    changes = (
        "seed=0",
        "data.train.0.weight=2",
        "data.train.1.columns.prompt=tone",
        "data.eval=[{path:held.jsonl,label:train}]",
    )
    assert len({mixed.plan(*MIXTURE, change).id for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("row", "columns", "expected"),
    [
        ({"Query": "a", "gold": "2\n#### 1,080"}, {"prompt": "Query", "reference": "gold"}, ("a", "1080")),
        ({"prompt": "a", "problem": "b", "answer": "1"}, {"prompt": "problem"}, ("b", "1")),
        ({"question": "a", "answer": "1", "short": "2"}, {"reference": "short"}, ("a", "2")),
        ({"question": "a", "answer": "1", "solution": "So \\boxed{3}."}, {"reference": "solution"}, ("a", "3")),
        ({"ask": "a", "gold": "4"}, {"Prompt": "ask", "Reference": "gold"}, ("a", "4")),
        ({"question": "a", "solution": "4"}, {"reference": "solution"}, ("a", "4")),
        ({"question": "a", "answer": "1"}, {"prompt": "answer", "reference": "question"}, ("1", "a")),
        ({"question": "a", "image": "a.png", "choices": ["x"]}, {"image": None, "choices": None}, ("a", None)),
        ({"question": "a", "alternatives": ["x"]}, {"choices": "alternatives"}, ("a\n\nA. x", None)),
    ],
)
def test_mapped_columns(tmp_path, row, columns, expected):
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    (problem,) = load_dataset(SourceConfig(path=str(tmp_path / "rows.jsonl"), columns=columns), None).problems
    assert (problem.prompt, problem.reference) == expected
    assert problem.columns.get("answer") == row.get("answer")  # A reward still gets the data's own columns.


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.train.1.columns.prompt=asks", "no column is named asks. Found: 'ask', 'tone'"),
        ("data.train.1.eval=held.jsonl", "Unknown key data.train.1.eval."),
        ("data.train.1.colums={}", "Unknown key data.train.1.colums. Did you mean columns?"),
        ("data.train.1.columns.refrence=tone", "unknown key refrence. Did you mean reference?"),
        ("data.train.1.columns.prompt=''", "data.train.1.columns.prompt=''"),
        ("data.train={pth:train.jsonl}", "data.train"),
        ("data.train=[]", "at least one source"),
        ("data.train=[7]", "data.train.0=7 must be text"),
        ("data.train.0.weight=0", "data.train.0.weight=0: it should be greater than 0"),
        ("data.train.0.split=train", "takes no split"),
        ("data.train.1.label=train", "two sources with the label train"),
        ("data.eval=[{path:held.jsonl,weight:2}]", "data.eval takes no weight"),
        ("task.objectives.polite.only=[advise]", "polite.only has the unknown label advise. Did you mean advice?"),
        ("task.objectives.correctness.only=null", "advice has no reference answers"),
        ("task.objectives.polite.requires={lenght:1}", "unknown objective lenght. Did you mean length?"),
        ("task.objectives.polite.requires={length:2}", "out of reach"),
        ("task.objectives.polite.requires={polite:1}", "goes in a circle: polite -> polite"),
        ("task.objectives={length:{requires:{format:1}},format:{requires:{length:1}}}", "goes in a circle"),
        ("task.objectives={length:{weight:0},format:{weight:0},letters:{weight:0},polite:{weight:0}}", "scores advice"),
        (
            "task.objectives={length:{weight:0},format:{weight:0},letters:{weight:0},polite:{requires:{correctness:1}}}",
            "scores advice",
        ),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_bad_input_is_refused_at_planning(mixed, capsys, override, message, flags):
    assert main(["run", *mixed.overrides, *MIXTURE, override, *flags]) == 2
    assert message in capsys.readouterr().err
    assert not (mixed.path / "outputs").exists()
