"""A run's command, pasted into bash, finds that run or trains it again."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, configure, default_config, train_here

from samrpo.analysis.export import shareable, write_export
from samrpo.analysis.results import load_results
from samrpo.config import Config
from samrpo.experiments.commands.run import composing
from samrpo.experiments.launch.finding import differing_keys
from samrpo.experiments.launch.identity import run_id
from samrpo.experiments.launch.plan import plan_run
from samrpo.experiments.settings.repeating import Repeat, repeat_of
from samrpo.rewards.pickled import save_pickled
from samrpo.secrets import masked_record

OWN_METHOD = """
from dataclasses import replace
from samrpo.advantages import METHODS
mine = replace(METHODS["sa_mrpo"], loss={"kl": 0.1, "clip_high": 0.3})
"""


def record_of(plan):
    return masked_record(plan.record())


def pasted(record):
    """Return the config that the record's command gives, once bash has split it into words."""
    repeat = repeat_of(record)
    assert repeat.command.startswith("samrpo run "), repeat.notes
    assert repeat.command.isprintable()
    script = f"samrpo() {{ printf '%s\\0' \"$@\"; }}; {repeat.command} seed={record['config']['seed']}"
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    _, *words, _ = printed.decode().split("\0")
    with composing(words, multirun=False, config_dir=None) as (config,):
        return config


def notes_of(record):
    return " ".join(repeat_of(record).notes)


def record_with(config, **sections):
    """Return a record without planning, which would read the data. Each section's keys replace the config's."""
    stored = config.model_dump()
    for name, values in sections.items():
        stored[name] |= values
    stored = Config.model_validate(stored).model_dump()
    identity = {"model": {}}
    known = {"id": run_id(identity), "identity": identity, "versions": {}}
    return known | {"config": stored, "method_options": config.method_options}


@pytest.mark.parametrize(
    "words",
    [
        "experiment=quickstart",
        "experiment=quickstart method=dapo",
        "experiment=quickstart loss.type=gspo loss.clip_high=0.2",
        "experiment=quickstart task=long_sums gamma=1.0 '~task.objectives.format'",
        "experiment=quickstart model=smollm2_135m lora.rank=4",
        "experiment=quickstart model.path=org/model model.revision=v2",
        "experiment=quickstart goal.maximize=correctness goal.floors.length=0.9",
        "experiment=agent 'task.tools=[calculator,python]'",
        "experiment=math_2obj_3b scale=smoke method=gdpo",
        "experiment=base_code eval.samples=2",
    ],
)
def test_the_command_is_as_short_as_the_one_that_was_typed(folder, words):
    config = configure(*(word.strip("'") for word in words.split()))
    assert repeat_of(record_with(config)).command == f"samrpo run {words}"


def test_what_has_no_effect_is_left_out(folder):
    config = configure("method=gdpo", "gamma=1", "method.tau=0.1", "cluster.threads=2", "log.samples_every=1", "seed=3")
    assert repeat_of(record_with(config)) == Repeat("samrpo run experiment=quickstart method=gdpo", [])


@pytest.mark.parametrize(
    "overrides",
    [
        ["train.epochs=1.5", "method=gdpo_matched", "gamma=1", "method.gammas={length:2}"],
        ["train.steps=0", "method=dapo", "train.stop=[a]", "task.objectives.length.only=[held]"],
        ["task.name=mine", "~task.objectives.length", "task.objectives.format.reward=exact_answer"],
        ["data.train=[{path:train.jsonl,weight:2,label:own},{path:sums,weight:1}]", "data.eval=[]"],
        ["method=my_method.mine", "loss.kl=0", "gamma=2", "task.metrics.low.reward=my_rewards.lower_case"],
    ],
)
def test_a_run_and_its_export_give_the_same_id(workspace, small_model, overrides):
    (workspace.path / "my_method.py").write_text(OWN_METHOD)
    shutil.copytree(small_model, "model")
    plan = workspace.plan("model.path=model", "train.steps=null", *overrides)
    record = record_of(plan)
    workspace.forget_modules()
    assert str(workspace.path) not in str(repeat_of(record))
    assert "my_method" not in sys.modules
    assert "train.jsonl" in notes_of(shareable(record))
    assert plan_run(pasted(record)).folder == plan_run(pasted(shareable(record))).folder == plan.folder


PIECES = [*"\\'\"${}[](),:=~!#*?` \n\t\rné中\u00a0", "${", "${seed}", "$HOME", r"\n", "None", "null", "1", "1e3", "a/b"]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
names = st.sampled_from(["a", "b-c", "1", "null", "très bien", "x.y", "it's"])
leaves = texts | st.sampled_from([None, True, 1, 1.0, -1e-7, 1e22])
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2))


@settings(max_examples=30)
@given(texts, st.dictionaries(names, values, max_size=2), names)
def test_any_text_and_option_arrives_as_it_is(instruction, options, name):
    objectives = {"length": {"reward": "my.reward", "options": options}, name: {"reward": "math_format", "weight": 2}}
    record = record_with(default_config(), task={"instruction": instruction, "objectives": objectives})
    task = pasted(record).task.model_dump()
    assert yaml.dump(task) == yaml.dump(record["config"]["task"])  # Unlike ==, this tells 1 from 1.0 and True.


def test_a_finished_run_is_found_and_its_export_trains_it_again(workspace):
    first = workspace.train("train.steps=1", "results_dir=my results")
    second = workspace.train("train.steps=2", "results_dir=my results", f"init_from={first.path}", "seed=1")
    runs = {run.folder.path.absolute(): run for run in load_results("my results").runs}
    assert [plan_run(pasted(run.record)).folder.path for run in runs.values()] == list(runs)
    assert first.path.name in notes_of(runs[second.path].record)

    write_export([runs[first.path]], workspace.path / "export")
    (exported,) = load_results("export").runs
    shutil.copytree(first.record()["config"]["model"]["path"], exported.config["model"]["path"])
    (again,) = load_results(train_here(plan_run(pasted(exported.record))).path).runs
    assert (again.id, again.folder.path.parent.parent.name) == (exported.id, "outputs")
    pd.testing.assert_frame_equal(again.scores, runs[first.path].scores)


def test_a_folder_elsewhere_is_named_only_if_the_run_needs_what_it_holds(workspace, tmp_path_factory):
    results = tmp_path_factory.mktemp("elsewhere")
    record = record_of(workspace.plan(f"results_dir={results}"))
    assert str(results) not in str(repeat_of(record))
    assert f"add results_dir= and the path of the folder {results.name}" in notes_of(record)

    name = save_pickled(lambda completions, **_: [1.0] * len(completions), {}, results)
    plan = workspace.plan(f"results_dir={results}", f"task.objectives.given.reward='{name}'")
    assert plan_run(pasted(record_of(plan))).folder == plan.folder
    assert repeat_of(shareable(record_of(plan))).command == ""
    assert "Run that script" in notes_of(shareable(record_of(plan)))


def test_a_site_file_does_not_change_the_run(folder, monkeypatch):
    plan = plan_run(configure())
    (folder / "site.yaml").write_text("experiment: agent\nresults_dir: scratch\n")
    monkeypatch.setenv("SAMRPO_SITE", "site.yaml")
    assert plan_run(pasted(record_of(plan))).folder == plan.folder


def test_what_a_record_hides_is_named(workspace, monkeypatch):
    monkeypatch.setenv("SAMRPO_SECRET_LETTERS_API_KEY", "")  # So that it is removed afterwards.
    options = "task.objectives.letters.options={api_key:hunter2hunter2,words:/home/me/words.txt}"
    plan = workspace.plan(options, "task.instruction='Be ***bold***'")
    repeat = repeat_of(shareable(plan.record()))
    assert [text for text in ("hunter2", "/home/me") if text in str(repeat)] == []
    assert "Replace *** in task.objectives.letters.options.api_key:" in " ".join(repeat.notes)
    assert "folders of a path in objectives.letters.options.words." in " ".join(repeat.notes)
    assert plan_run(pasted(record_of(plan))).id == plan.id


def test_an_extended_run_is_only_found(folder):
    record = record_with(default_config(), train={"extended": ["the optimiser restarts after step 2"]})
    assert pasted(record).train.extended == record["config"]["train"]["extended"]
    assert "`samrpo extend`" in notes_of(record)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"backend": {"name": "trl"}}, "TRL's trainer"),
        ({"train": {"group_size": 1}}, "train.group_size=1"),
        ({"removed_key": 1}, "removed_key"),
        ({"backend": None}, "damaged"),
    ],
)
def test_a_run_without_a_command_gets_the_reason(change, reason):
    record = record_with(default_config())
    record["config"] |= change
    assert repeat_of(record).command == ""
    assert reason in notes_of(record)


@pytest.mark.parametrize("stored", ["outputs", "released"])
def test_the_first_releases_run_is_found_after_its_project_has_moved(workspace, stored):
    shutil.copytree(ROOT / "tests/formats/1", workspace.path, dirs_exist_ok=True)
    run = load_results(stored).runs[0]
    assert plan_run(pasted(run.record)).folder.path == run.folder.path.absolute()
    assert "predates a correction" in notes_of(run.record)
    assert "trained anew gets another" in notes_of(run.record)


def test_a_studys_runs_are_repeated_from_its_export(folder):
    runs = {run.method: run for run in load_results(ROOT / "results/study3/training").runs}
    assert len(runs) == 4
    for run in runs.values():
        plan = plan_run(pasted(run.record))
        assert (plan.id, differing_keys(run.record, plan.identity)) == (run.id, [])
        assert f"commit {run.record['commits']['model'][:12]}" in notes_of(run.record)
    assert "the sa_mrpo run" in notes_of(runs["gdpo_matched"].record)
