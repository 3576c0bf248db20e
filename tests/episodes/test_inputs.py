"""Tools and environments as users give them, in a script or beside a file, and the rows that `reset` reads."""

import json
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
from support import configure

import samrpo
from samrpo.errors import UserError
from samrpo.experiments.cli import main
from samrpo.experiments.launch.plan import plan_run
from samrpo.experiments.slurm.snapshot import take_snapshot
from samrpo.records import Problem, Response, Transcript
from samrpo.rewards.module_state import applied
from samrpo.tasks.screening import screen

GAME = '''
from __future__ import annotations
import functools
from typing import Literal

MOVES, BONUS, resets = [], 1, 0

class Game:
    def __init__(self, size=3):
        self.size = size

    def reset(self, **_):
        global resets
        resets += 1

    def move(self, way: Literal["up", "down"]) -> str:
        """Make a move.

        Args:
            way: Where to.
        """
        MOVES.append(way)

    def get_reward(self):
        return BONUS

def undo(count: int) -> str:
    """Take moves back.

    Args:
        count: How many.
    """
    del MOVES[-count:]

def moves(environments):
    return [100 * isinstance(each, Game) + 10 * resets + len(MOVES) for each in environments]
'''


def notebook(source=GAME):
    cells = {"__name__": "__main__"}
    exec(source, cells)
    return SimpleNamespace(**cells, cells=cells)


class Planned(Exception):
    pass


@pytest.fixture
def planned(workspace, monkeypatch):
    """Calls `samrpo.train` up to the launch, and returns the plan."""

    def stop(plans):
        raise Planned(*plans)

    def plan(settings=(), **arguments):
        with pytest.raises(Planned) as stopped:
            samrpo.train({"model": {"path": "org/name"}, **dict(settings)}, **arguments)
        return stopped.value.args[0]

    monkeypatch.setattr("samrpo.experiments.script.launch_plans", stop)
    sys.path.insert(0, str(workspace.path))
    return plan


def everything_in(script):
    return {"tools": [script.undo], "environment": script.Game, "rewards": {"moves": script.moves}}


def score_after_playing(plan):
    """Load the run as its own process would, make three moves and take one back, and return the reward `moves`."""
    task = plan_run(plan.config).task
    with applied(task.toolkit.state):
        game = task.toolkit.make_environment()
        game.reset()
        for _ in range(3):
            game.move("up")
        task.toolkit.tools["undo"].function(1)
        response = Response(Problem("?"), "", transcript=Transcript([], [], environment=game))
        return task.rewards[-1].score([response])[0]


def test_a_scripts_reward_tool_and_environment_share_its_classes_and_variables(planned):
    script = notebook()
    plan = planned(**everything_in(script))
    assert plan.task.toolkit.schemas[1]["function"]["parameters"]["properties"]["way"]["enum"] == ["up", "down"]
    assert [score_after_playing(plan) for _ in range(2)] == [112, 112]
    assert (script.MOVES, script.cells["resets"]) == ([], 0)

    # Loading the pickle here must have left the notebook's class reading the notebook's variables.
    script.cells["BONUS"] = 0.5
    assert script.Game().get_reward() == 0.5
    assert planned(**everything_in(script)).id != plan.id


def test_a_script_shares_variables_with_a_module(workspace, planned):
    (workspace.path / "game.py").write_text(GAME)
    game = __import__("game")
    own = notebook(
        f"import game\nfrom game import MOVES, Game\n{GAME[GAME.index('def moves') :]}".replace("10 * ", "10 * game.")
    )
    game.resets = 4
    plan = planned(**everything_in(game) | {"rewards": {"moves": own.moves}})
    take_snapshot(workspace.path / "snapshot", [plan.config])
    assert (workspace.path / "snapshot/game.py").read_text() == GAME

    workspace.forget_modules()  # As in a run's own process.
    assert score_after_playing(plan) == 152


def test_a_script_finds_its_run_until_what_the_model_meets_is_edited(planned):
    edits = [
        ("[-count:]", "[:count]"),
        ("How many.", "The number."),
        ("count: int", "count: float"),
        ('"down"]', '"left"]'),
        ("Where to.", "Which way."),
        ("MOVES.append(way)", "MOVES.append(way * 2)"),
        ("size=3", "size=4"),
    ]
    first = planned(**everything_in(notebook()))
    assert planned(**everything_in(notebook(GAME.replace("\ndef ", "\n# A comment.\ndef ")))).id == first.id
    edited = [planned(**everything_in(notebook(GAME.replace(*edit)))) for edit in edits]
    assert len({plan.id for plan in (first, *edited)}) == len(edits) + 1
    assert edited[0].identity["objectives"] == first.identity["objectives"]  # So reports compare their scores.
    assert plan_run(first.config).identity == first.identity  # No edit took the place of its pickle.

    # With one more metric, only the evaluation differs, so the training can be reused.
    given = everything_in(notebook())
    given["rewards"]["extra"] = lambda prompts: prompts
    with_metric = planned({"task": {"metrics": {"extra": {}}}}, **given)
    assert {key: part for key, part in with_metric.identity.items() if key != "metrics"} == first.identity


def test_a_factory_stands_in_for_the_class_and_is_not_called_in_the_script(planned):
    script = notebook(f"{GAME}\ndef make():\n    MOVES.append('made')\n    return Game(5)")
    plans = [planned(environment=script.make) for _ in range(2)]
    assert (plans[0].id, script.MOVES) == (plans[1].id, [])
    assert plans[0].task.toolkit.make_environment().size == 5
    assert list(planned(environment=script.functools.partial(script.Game, 6)).task.toolkit.tools) == ["move"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"environment": 1}),
        ({"task": {"objectives": {"environment": {"weight": 2}}}}, {"environment": 2}),
        ({"task": {"objectives": {"won": {"reward": "environment", "weight": 3}}}}, {"won": 3}),
        ({"task": "sums"}, {"environment": 1, "correctness": 1, "length": 1, "format": 1}),
    ],
)
def test_get_reward_becomes_an_objective_once(planned, settings, expected):
    plan = planned(settings, environment=notebook().Game)
    assert {name: entry.weight for name, entry in plan.config.task.objectives.items()} == expected
    has_data = plan.task.first_problem.chat[0]["content"] != ""
    assert has_data == (settings.get("task") == "sums")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("environment={'a': Game}", "no dict of them"),
        ("environment=Game()", "must be a class"),
        ("environment=undo", "must make an instance from no arguments"),
        ("environment=dict", "must make an instance|has no method reset"),
        ("environment=Game, rewards={'environment': moves}", "Rename the one you gave"),
        ("tools=undo", "must be a list"),
        ("tools=[lambda: 1]", "cannot be described to the model"),
        ("tools=['undo']", "neither built in nor a dotted path"),
        ("environment=type('Keyed', (Game,), {'key': 'sk-made-up-0123456789'})", "The class Keyed holds a key"),
    ],
)
def test_what_a_script_gives_is_checked(planned, given, message):
    with pytest.raises(UserError, match=message):
        planned(**eval(f"dict({given})", notebook().cells))


def test_modules_beside_a_file_are_swept_told_apart_and_copied_for_slurm(workspace, capsys):
    (lab := workspace.path / "lab").mkdir()
    (lab / "game.py").write_text(f"{GAME}\nimport rules")
    (lab / "rules.py").write_text("SIZE = 3")
    sweep = {"task.tools": [[], ["game.undo"]]}
    settings = {"model": "tiny_agent", "task": {"environment": "game.Game"}, "sweep": sweep}
    (lab / "play.yaml").write_text(json.dumps(settings))
    assert main(["run", "-m", "lab/play.yaml", "--dry-run"]) == 0
    table, notes = capsys.readouterr()
    assert [row.split()[4] for row in table.splitlines()[1:]] == ["task.tools=[]", "task.tools=[game.undo]"]
    assert notes.count("warning: No objective or metric has the reward `environment`") == 1

    config = configure("model=tiny_agent", "code_dir=lab", "task.environment=game.Game", "task.tools=[game.undo]")
    before = plan_run(config)
    take_snapshot(workspace.path / "snapshot", [config])
    (lab / "rules.py").write_text("SIZE = 10")
    assert plan_run(config).id != before.id
    assert (workspace.path / "snapshot/rules.py").read_text() == "SIZE = 3"
    assert before.users_files == {lab / "game.py", lab / "rules.py"}


def plan_with(workspace, reset, train, held_out=None, *overrides):
    """Plan a run of an environment with this signature. Rows are saved as JSONL, and text names a source."""
    (workspace.path / "board.py").write_text(f"class Board:\n    def reset({reset}): pass")
    sources = []
    for name, rows in (("own.jsonl", train), ("own_held.jsonl", held_out or train)):
        if not isinstance(rows, str):
            (workspace.path / name).write_text("\n".join(map(json.dumps, rows)))
        sources.append(rows if isinstance(rows, str) else name)
    (workspace.path / "zero.py").write_text("def score(prompts): return prompts")
    objectives = "~task.objectives.correctness", "+task.objectives.zero.reward=zero.score"
    data = f"++data={{train:{sources[0]},eval:[{sources[1]}]}}"
    return plan_run(configure("task.environment=board.Board", *objectives, data, *overrides))


@pytest.mark.parametrize(
    ("reset", "more", "message"),
    [
        ("self, levl, **_", [], "reset needs the argument levl, but that is no column of own. Did you mean level?"),
        ("self, *, seed", [], "argument seed, but that is no column of own_held"),
        ("self, question", [], r"read as the prompt.* `columns: \{prompt: null\}`"),
        ("self", ["+task.metrics.won.reward=environment"], "but board.Board has no such method"),
    ],
)
def test_planning_checks_what_an_environment_needs(workspace, reset, more, message):
    row = {"question": "Why?", "level": 1}
    with pytest.raises(UserError, match=message):
        plan_with(workspace, reset, [row | {"seed": 0}], [row], *more)


@pytest.mark.parametrize("file", ["boards.parquet", "boards.csv", "boards.json"])
def test_rows_for_an_environment_need_no_prompt(workspace, file):
    boards = pd.DataFrame({"goal": ["max", "sum", "Total"], "size": [3, 4, 7]})
    writers = {
        "parquet": boards.to_parquet,
        "csv": boards.to_csv,
        "json": lambda to: boards.to_json(to, orient="records"),
    }
    writers[file.partition(".")[2]](file)
    problems = plan_with(workspace, "self, goal, size, prompt, level=1", file).task.train.problems
    assert [(problem.columns["goal"], int(problem.columns["size"])) for problem in problems] == [("max", 3), ("sum", 4)]
    assert problems[0].observed("Go.").chat == [{"role": "user", "content": "Go."}]
    with pytest.raises(UserError, match="no column is named prompt"):
        plan_with(workspace, "self", file, None, "task.environment=null")


def test_reset_gets_a_column_that_planning_left_unread_or_that_would_be_the_prompt(workspace, monkeypatch):
    monkeypatch.setattr("samrpo.tasks.deferred.LARGE_COLUMN_BYTES", 500)
    grid = {"cells": list(range(999)), "wraps": True}
    pd.DataFrame([{"question": "Why?", "grid": grid}]).to_parquet("grids.parquet")
    data = plan_with(workspace, "self, grid", "grids.parquet").task.train
    assert (data.preview[0].columns, data.problems[0].columns) == ({}, {"grid": grid})

    for prompt, text in (("null", ""), ("question", "Why?")):
        source = f"{{path:grids.parquet,columns:{{prompt:{prompt}}}}}"
        problem = plan_with(workspace, "self, question", source).task.first_problem
        assert (problem.chat[0]["content"], problem.columns["question"]) == (text, "Why?")


def numbered(*prompts):
    return [{"prompt": prompt, "answer": prompt[0], "id": number} for number, prompt in enumerate(prompts)]


def games(*words, **more):
    return [{"word": word, **more} for word in words]


@pytest.mark.parametrize(
    ("train", "held_out", "expected"),
    [
        (games("a", "b", "b", prompt="Guess."), games("b", "c", "d", prompt="Guess."), (1, 1, 2)),
        (games("a", "b", prompt="Go.", answer="won"), games("c", prompt="Go.", answer="won"), (0, 0, 1)),
        (games("a", "b", "b"), games("b", "c"), (1, 1, 1)),
        ([{"prompt": "Guess."}] * 3, [{"prompt": "Guess."}] * 2, (0, 0, 2)),
        # A question of its own is the problem, whatever else its row has.
        ([{"prompt": "1+1", "id": 0}], [{"prompt": "1+1", "id": 1}, {"prompt": "2+2", "id": 2}], (0, 1, 1)),
        (numbered("1+1", "1+1", "3+3"), numbered("2+2", "4+4", "1+1"), (1, 1, 2)),
    ],
)
def test_rows_that_share_a_prompt_are_told_apart_by_their_columns(workspace, train, held_out, expected):
    task = plan_with(workspace, "self, **row", train, held_out).task
    kept, counts, _ = screen(task, lambda *_: 1, 9, 9)
    held = counts["eval/own_held"]
    assert (counts["train"]["duplicates"], held["training_matches"], held["used"]) == expected
    assert list(kept.train.problems) == list(task.train.problems)
