"""Read a goal from the command line, for the commands that apply one to stored runs."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from samrpo.config import GoalConfig, Section
from samrpo.errors import UserError
from samrpo.experiments.settings.explain import explain_invalid_config
from samrpo.experiments.settings.overrides import is_given, parse, values_set_by


class _Stated(Section):
    goal: GoalConfig


def split_goal(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Return what the words set under `goal`, laid out like that section, and the other words."""
    of_goal = [word for word in words if is_given("goal", [word.lstrip("+~").partition("=")[0]])]
    lists = [word for word in of_goal if parse(word).is_sweep_override()]
    if lists:
        raise UserError(f"{lists[0]} lists several values. Give one goal at a time.")

    changes: dict[str, Any] = {}
    floors = {}
    for key, value in values_set_by(of_goal).items():
        if key == "goal":
            raise UserError("goal is a section. Set goal.maximize=NAME, and goal.floors.NAME=VALUE.")
        if key.startswith("goal.floors."):
            floors[key.removeprefix("goal.floors.")] = value
        else:
            changes[key.removeprefix("goal.")] = value
    if floors:
        changes["floors"] = floors
    try:
        stated = _Stated.model_validate({"goal": changes})
    except ValidationError as error:
        raise UserError(explain_invalid_config(error)) from error
    return stated.goal.model_dump(exclude_unset=True), [word for word in words if word not in of_goal]
