"""A goal: the score to raise, and the least that others may be."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from samrpo.errors import UserError, suggest
from samrpo.versions import Record

ROUNDING = 1e-9
"""A mean of 0.8 may be computed as 0.7999999999999999."""


@dataclass(frozen=True)
class Goal:
    maximize: str
    floors: Mapping[str, float]

    @classmethod
    def of(cls, config: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Self | None:
        """Return the goal of a run's config, or None if it has none. `changes` is laid out like its section `goal`.

        Without `maximize`, it raises the first objective that has no floor.
        """
        stated = config.get("goal") or {}
        changes = changes or {}
        maximize = changes.get("maximize", stated.get("maximize"))
        given_floors = stated.get("floors", {}) | changes.get("floors", {})
        floors = {name: floor for name, floor in given_floors.items() if floor is not None}
        if not maximize and not floors:
            return None

        objectives = list(config["task"]["objectives"])
        free = [name for name in objectives if name not in floors]
        return cls(maximize or (free or objectives)[0], floors)

    @classmethod
    def of_best_checkpoint(cls, config: Mapping[str, Any]) -> Self | None:
        """Return the goal by which `train.keep_best` chooses, or None if that is off."""
        keep_best = config["train"].get("keep_best")
        if not keep_best:
            return None
        return cls.of(config, {} if keep_best is True else {"maximize": keep_best})

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.maximize, *self.floors]))

    def __str__(self) -> str:
        floors = " and ".join(f"{name} at least {floor:g}" for name, floor in self.floors.items())
        return f"the highest {self.maximize} with {floors}" if floors else f"the highest {self.maximize}"

    def missed(self, scores: Mapping[str, float]) -> list[str]:
        """Return the names of the floors that these scores do not reach. NaN reaches none."""
        return [name for name, floor in self.floors.items() if not reaches(scores[name], floor)]

    def shortfall(self, scores: Mapping[str, float]) -> float:
        """Return how far these scores are under the floors, in all."""
        return sum(self.floors[name] - scores[name] for name in self.missed(scores))

    def check_names(self, known: Collection[str]) -> None:
        """Raise unless it names only these objectives and metrics."""
        for name in self.names:
            if name not in known:
                key = f"goal.floors.{name}" if name in self.floors else f"goal.maximize={name}"
                raise UserError(f"{key} names no objective or metric. {suggest(name, known)}")


def latest_goal(records: Sequence[Record], changes: Mapping[str, Any] | None = None) -> Goal | None:
    """Return the goal that was last stated for any of these runs, with the changes."""
    stating = [record for record in records if Goal.of(record["config"])]
    latest = max(stating, key=lambda record: record.get("updated") or record.get("created", ""), default=records[-1])
    return Goal.of(latest["config"], changes)


def reaches(score: float, floor: float) -> bool:
    return score >= floor - ROUNDING


def columns_by_name(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the stored column of each name that a goal may use. An objective hides a metric of the same name."""
    task = config["task"]
    metrics = {name: f"metric/{name}" for name in task["metrics"]}
    return metrics | {name: f"reward/{name}" for name in task["objectives"]}
