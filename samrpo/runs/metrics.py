"""metrics.jsonl: one line for each training step."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samrpo.errors import UserError
from samrpo.runs.checkpoints import RESTORE


@dataclass(frozen=True)
class MetricsFile:
    path: Path

    def append(self, metrics: Mapping[str, float]) -> None:
        """On the disk before it returns, so that no checkpoint can be ahead of the metrics."""
        line = json.dumps({name: value if math.isfinite(value) else None for name, value in metrics.items()})
        with self.path.open("a") as file:
            file.write(f"{line}\n")
            file.flush()
            os.fsync(file.fileno())

    def read(self, steps: int | None = None) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self._whole_lines()[:steps]]
        except ValueError as error:
            raise UserError(f"{self.path} is damaged: {error}. {RESTORE}") from error

    def check(self, steps: int) -> None:
        """Raise an error unless the file starts with this many steps."""
        if (found := len(self.read(steps))) < steps:
            fault = f"is cut short: it holds {found} of {steps} steps" if self.path.exists() else "is missing"
            raise UserError(f"{self.path} {fault}. {RESTORE}")

    def steps(self) -> int:
        return len(self._whole_lines())

    def truncate(self, steps: int) -> None:
        lines = self._whole_lines()
        self.check(steps)
        self.path.touch()
        os.truncate(self.path, sum(len(line) + 1 for line in lines[:steps]))

    def _whole_lines(self) -> list[bytes]:
        """A crash may leave the last line without its end."""
        return self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []
