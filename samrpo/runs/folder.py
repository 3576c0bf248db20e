"""A run's folder: the paths of its files, its record in run.json, its status, and the step at which it resumes."""

import json
import math
import os
import re
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from samrpo.errors import UserError
from samrpo.runs.checkpoints import RESTORE, Checkpoints, is_intact, step_of
from samrpo.runs.lock import RunLock
from samrpo.runs.slurm import FAILURES, JobStatus, SlurmJob
from samrpo.secrets import map_texts, redact
from samrpo.storage import discard_drafts, write_text
from samrpo.text import duration
from samrpo.versions import upgraded

FORMAT = 1
RECORD_FILE = "run.json"
TABLE_NAME = r"step-\d+(-\d+)?\.parquet"
"""Samples, such as step-000020.parquet, or an evaluation on one benchmark, such as step-000020-0.parquet."""
REQUIRED_KEYS = {"format", "id", "status", "config", "identity"}
TRL = "trl"
"""The backend's name in the record of a run that TRL's trainer made. Such a run has no checkpoints here."""
RECENT_STEPS = 10
MESSAGE_KEYS = {"error", "warnings"}
"""The fields of run.json whose text may quote a secret."""
_UPDATING = threading.Lock()
"""Guards run.json, where graders record their warnings from several threads."""

Status = Literal["queued", "running", "interrupted", "failed", "complete"]
FINAL_STATUSES = ("complete", "failed")
"""A record that says one of these is believed, whatever the lock and Slurm say."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def lock(self) -> RunLock:
        return RunLock(self.path / ".lock")

    @property
    def metrics(self) -> "MetricsFile":
        return MetricsFile(self.path / "metrics.jsonl")

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints")

    @property
    def source(self) -> Path:
        return self.path / "source"

    @property
    def log_file(self) -> Path:
        return self.path / "log.txt"

    @property
    def error_file(self) -> Path:
        return self.path / "error.txt"

    def node_log_file(self, rank: int) -> Path:
        return self.path / f"log-node{rank}.txt"

    def eval_file(self, step: int, benchmark: int) -> Path:
        return self.path / "eval" / f"step-{step:06d}-{benchmark}.parquet"

    def samples_file(self, step: int) -> Path:
        return self.path / "samples" / f"step-{step:06d}.parquet"

    def tables(self, kind: Literal["eval", "samples"]) -> list[Path]:
        return sorted(path for path in (self.path / kind).glob("step-*") if re.fullmatch(TABLE_NAME, path.name))

    def matches_name(self, name: str) -> bool:
        """Return whether `name` is the folder's name, or the run id at the end of that name."""
        return name in (self.path.name, self.path.name.rpartition("-")[2])

    def exists(self) -> bool:
        return (self.path / RECORD_FILE).exists()

    def record(self) -> dict[str, Any]:
        """Read run.json, and return it in today's form."""
        file = self.path / RECORD_FILE
        try:
            record = json.loads(file.read_bytes())
        except ValueError as error:
            raise UserError(f"{file} is damaged ({error}). Restore it, or move its folder away.") from error
        if isinstance(record, dict) and isinstance(record.get("format"), int) and record["format"] > FORMAT:
            raise UserError(f"{file} is in format {record['format']}, which needs a newer samrpo.")
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            if record.keys() >= REQUIRED_KEYS:
                return upgraded(record)
        raise UserError(f"{file} is not a run's record. Restore it, or move its folder away.")

    def update(self, **fields: Any) -> None:
        """Set fields of run.json. The caller holds the lock."""
        for key in MESSAGE_KEYS:
            if key in fields:
                fields[key] = map_texts(fields[key], lambda _, text: redact(text))
        with _UPDATING:
            record = self.record() if self.exists() else {"format": FORMAT, "created": now()}
            record |= fields
            record["updated"] = now()
            write_text(self.path / RECORD_FILE, json.dumps(record, indent=2) + "\n")

    def record_start(self, provenance: Mapping[str, Any]) -> None:
        """Record the provenance of the run's first start, or else add it to those of its resumes."""
        record = self.record()
        if record.get("provenance"):
            self.update(resumes=[*record["resumes"], provenance])
        else:
            self.update(provenance=provenance, resumes=[])

    def record_failure(self, error: Exception) -> None:
        """Record the error that is being handled, and its traceback."""
        message = str(error) if isinstance(error, UserError) else _summary(error)
        with suppress(OSError):  # The disk may be full.
            self.update(status="failed", error=message)
            write_text(self.error_file, redact(traceback.format_exc()))

    def job(self) -> SlurmJob | None:
        return SlurmJob.of(self.record()) if self.exists() else None

    def update_job(self, job: SlurmJob, **fields: Any) -> None:
        self.update(job=asdict(job), **fields)

    def job_status(self) -> JobStatus | None:
        """Return the state of the run's Slurm job. None if it has no job, or is recorded as complete or failed."""
        job = self.job()
        if not job or self.record()["status"] in FINAL_STATUSES:
            return None
        return job.look_up()

    def status(self) -> Status:
        """Return the run's status, from its record, its lock and Slurm.

        No one of them is enough: a killed run cannot update its record, and a run in Slurm's queue holds no lock.
        """
        was_held = self.lock.is_held()
        recorded: Status = self.record()["status"]
        if recorded in FINAL_STATUSES:
            return recorded
        # The lock is tested on both sides of the read, as the run may start or end meanwhile.
        if recorded != "interrupted" and (was_held or self.lock.is_held()):
            return recorded

        job_status = self.job_status()
        latest: Status = self.record()["status"]  # The run may have ended while Slurm answered.
        if latest in FINAL_STATUSES:
            return latest
        return _status_of_job(job_status, latest) if job_status else "interrupted"

    def is_complete(self) -> bool:
        return self.exists() and self.record()["status"] == "complete"

    def is_trls(self) -> bool:
        """Return whether TRL's trainer made the run. Its config is then not one that samrpo can launch."""
        return self.exists() and self.record()["config"].get("backend", {}).get("name") == TRL

    def refuse_trls(self) -> None:
        """Raise if TRL's trainer made the run, for a command that needs samrpo's own config or checkpoints."""
        if self.is_trls():
            raise UserError(
                f"TRL's trainer made {self.path.name}, so samrpo has neither its model nor a config to launch. "
                "Repeat or resume it with your script. Its checkpoints are in that script's output_dir."
            )

    def explain(self) -> str:
        """Return why the run is neither running nor complete: its error, or else its job's state."""
        error: str | None = self.record().get("error")
        if error:
            return error
        job = self.job()
        job_status = self.job_status()
        return job.explain(job_status) if job and job_status else ""

    def resume_point(self) -> tuple[int, Path | None]:
        """Return the newest checkpoint's step and folder. Raise if it, or the metrics up to it, are damaged."""
        checkpoint: Path | None
        if self.checkpoints.final.exists():
            step = self.record()["config"]["train"]["steps"]
            checkpoint = self.checkpoints.final
        else:
            step = max(self.checkpoints.steps(), default=0)
            checkpoint = self.checkpoints.at(step) if step else None
        if checkpoint:
            self.checkpoints.check(checkpoint)
        self.metrics.check(step)
        return step, checkpoint

    def rewind(self) -> tuple[int, Path | None]:
        """Return the resume point, and delete what will be redone: all later output, and truncated evaluations."""
        discard_drafts(self.path)
        step, checkpoint = self.resume_point()
        self.discard_after(step)
        for file in self.tables("eval"):
            # The weights of step 0 and of the resume point are at hand.
            if step_of(file) in (0, step) and not is_intact(file):
                file.unlink()
        return step, checkpoint

    def discard_after(self, step: int) -> None:
        """Delete the metrics, evaluations and samples of later steps."""
        self.metrics.truncate(step)
        for file in (*self.tables("eval"), *self.tables("samples")):
            if step_of(file) > step:
                file.unlink()


@dataclass(frozen=True)
class MetricsFile:
    """metrics.jsonl, which has one line for each training step."""

    path: Path

    def append(self, metrics: Mapping[str, float]) -> None:
        """Append a step and sync it to disk, so that no checkpoint can be ahead of the metrics."""
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        line = json.dumps(finite)
        with self.path.open("a") as file:
            file.write(f"{line}\n")
            file.flush()
            os.fsync(file.fileno())

    def read(self, steps: int | None = None) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self._complete_lines()[:steps]]
        except ValueError as error:
            raise UserError(f"{self.path} is damaged: {error}. {RESTORE}") from error

    def check(self, steps: int) -> None:
        """Raise an error unless the file starts with this many steps."""
        found = len(self.read(steps))
        if found < steps:
            fault = f"is cut short: it holds {found} of {steps} steps" if self.path.exists() else "is missing"
            raise UserError(f"{self.path} {fault}. {RESTORE}")

    def steps(self) -> int:
        return len(self._complete_lines())

    def time_left(self, steps: int) -> str:
        """Estimate the time to reach `steps` from the last few, without evaluations. Empty if there is none yet."""
        lines = self._complete_lines()
        if not 0 < len(lines) < steps:
            return ""
        try:
            step_seconds = fmean(json.loads(line)["time/step"] for line in lines[-RECENT_STEPS:])
            return f"about {duration(step_seconds * (steps - len(lines)))} left"
        except (KeyError, ValueError):
            return ""

    def truncate(self, steps: int) -> None:
        """Cut the file after this many steps."""
        lines = self._complete_lines()
        self.check(steps)
        self.path.touch()
        os.truncate(self.path, sum(len(line) + 1 for line in lines[:steps]))

    def _complete_lines(self) -> list[bytes]:
        """Return the lines, without a last one that a crash left unfinished."""
        return self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []


def find_runs(root: Path) -> Iterator[RunFolder]:
    """Yield every run at or under `root`, sorted by path."""
    if RunFolder(root).exists():
        yield RunFolder(root)
        return
    for child in sorted(root.iterdir()):
        if child.is_dir() and not child.name.startswith("."):
            yield from find_runs(child)


def readable_runs(parent: Path, pattern: str = "*") -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    """Yield each run directly under `parent` whose name matches, with its record. Damaged ones are passed over."""
    for path in sorted(parent.glob(pattern)):
        run = RunFolder(path)
        with suppress(UserError, OSError):
            yield run, run.record()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _summary(error: Exception) -> str:
    """Return the error's message. Of Ray's errors, which hold a whole remote traceback, keep only the last line."""
    lines = str(error).strip().splitlines()
    from_ray = type(error).__module__.startswith("ray.")
    return lines[-1] if from_ray and lines else f"{type(error).__name__}: {error}"


def _status_of_job(job_status: JobStatus, recorded: Status) -> Status:
    """Return the status of an unfinished run that has a Slurm job."""
    if job_status.is_live:
        has_started = job_status.state in ("RUNNING", "COMPLETING") and recorded != "queued"
        return "running" if has_started else "queued"
    if job_status.has_ended:
        return "failed" if job_status.state in FAILURES else "interrupted"
    return "queued" if recorded == "queued" else "interrupted"  # Slurm could not be asked.
