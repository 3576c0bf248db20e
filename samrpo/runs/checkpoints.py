"""A run's checkpoints/ folder, which holds the newest step or the final model, and any models that are kept."""

import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from samrpo.errors import UserError
from samrpo.storage import atomic, discard

WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
OPTIMIZER_FILE = "optimizer.pt"
"""Where the local backend keeps the optimiser."""
SHARDS = "shards"
"""Where verl keeps it."""
NO_OPTIMIZER = "no-optimizer"
"""Marks a checkpoint from which training goes on with a new optimiser."""
TENSOR_SUFFIXES = (".safetensors", ".pt")
BEST_FILE = "best.json"
RESTORE = "Restore it, or move the run's folder away and repeat the launch to train again."


@dataclass(frozen=True)
class Checkpoints:
    path: Path

    @property
    def final(self) -> Path:
        return self.path / "final"

    @property
    def best(self) -> Path:
        return self.path / "best"

    def kept_at(self, step: int) -> Path:
        return self.path / f"kept-{step:06d}"

    def kept(self) -> dict[int, Path]:
        """Return the folders of the models that `train.keep_steps` kept, by step."""
        folders = [path for path in self.path.glob("kept-*") if re.fullmatch(r"kept-\d+", path.name)]
        return {step_of(folder): folder for folder in sorted(folders)}

    def at(self, step: int) -> Path:
        return self.path / f"step-{step:06d}"

    def steps(self) -> list[int]:
        """Return the saved steps. A user's copy, such as step-000020.bak, does not count, so it is never deleted."""
        return sorted(step_of(path) for path in self.path.glob("step-*") if re.fullmatch(r"step-\d{6,}", path.name))

    def check(self, checkpoint: Path) -> None:
        """Raise an error that names the first of a checkpoint's files that is missing or cut short."""
        present = sorted(path for path in checkpoint.rglob("[!.]*") if path.is_file())
        absent = [file for file in self._needed_files(checkpoint) if file not in present]
        check_intact(present + absent, RESTORE)

    @contextmanager
    def writing(self, target: Path) -> Iterator[Path]:
        """Yield a folder to fill. Older checkpoints are deleted only after this one is complete and synced."""
        older = self.steps()
        with atomic(target) as draft:
            draft.mkdir()
            yield draft
        _protect_tensors(target)
        for step in older:
            discard(self.at(step))

    def _needed_files(self, checkpoint: Path) -> list[Path]:
        names = ["config.json", "estimator.json", *_weight_names(checkpoint)]
        may_lack_optimizer = checkpoint == self.final or (checkpoint / NO_OPTIMIZER).exists()
        if not may_lack_optimizer and not (checkpoint / SHARDS).exists():
            names.append(OPTIMIZER_FILE)
        return [checkpoint / name for name in names]


def _weight_names(checkpoint: Path) -> list[str]:
    """Return the files that a checkpoint's index lists, or the single file of a model that has no index."""
    index = checkpoint / WEIGHTS_INDEX
    if not (index.exists() and is_intact(index)):
        return [WEIGHTS]
    file_of_weight = json.loads(index.read_bytes())["weight_map"]
    return sorted(set(file_of_weight.values()))


def has_optimizer(checkpoint: Path) -> bool:
    return (checkpoint / OPTIMIZER_FILE).exists() or (checkpoint / SHARDS).exists()


def link_checkpoint(checkpoint: Path, target: Path, model_only: bool = False, best: object = None) -> None:
    """Copy a checkpoint, in place of any at `target`. Its tensors are hard links where possible, to save space.

    `best` is any record of why the model is the run's best. It is saved in the copy, for `why_best` to read.
    """

    def link_or_copy(file: str, copy: str) -> None:
        if file.endswith(TENSOR_SUFFIXES):
            with suppress(OSError):
                _make_read_only(Path(file))
                os.link(file, copy)
                return
        shutil.copyfile(file, copy)

    left_out = shutil.ignore_patterns(OPTIMIZER_FILE, SHARDS, NO_OPTIMIZER) if model_only else None
    with atomic(target) as draft:
        shutil.copytree(checkpoint, draft, ignore=left_out, copy_function=link_or_copy)
        if best:
            (draft / BEST_FILE).write_text(json.dumps(best))
        if target.exists():
            discard(target)
    _protect_tensors(target)


def _protect_tensors(checkpoint: Path) -> None:
    """Make a checkpoint's tensors read-only. Runs share them as hard links, so a write would reach them all."""
    for file in checkpoint.rglob("*"):
        if file.suffix in TENSOR_SUFFIXES:
            _make_read_only(file)


def _make_read_only(file: Path) -> None:
    mode = file.stat().st_mode
    if mode & 0o222:
        file.chmod(mode & ~0o222)


def why_best(model: Path) -> dict[str, Any]:
    """Return the step, benchmark, objective and score that made a model a run's best. Empty for any other model."""
    file = model / BEST_FILE
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def is_intact(file: Path) -> bool:
    """Return whether a file exists and is not truncated, without reading its weights or rows."""
    try:
        with file.open("rb") as stream:
            size = file.stat().st_size
            match file.suffix:
                case ".json":
                    json.load(stream)
                case ".pt":
                    zipfile.ZipFile(stream).close()
                case ".parquet":
                    stream.seek(max(4, size - 4))
                    return stream.read() == b"PAR1"
                case ".safetensors":
                    return size == _declared_size(stream, size)
    except (FileNotFoundError, ValueError, zipfile.BadZipFile):
        return False
    except PermissionError:  # Unreadable is not damaged: the file may be another user's.
        pass
    return True


def _declared_size(stream: BinaryIO, size: int) -> int:
    """Return the size that a safetensors file should have. It holds its header's length, the header, then tensors."""
    header_length = int.from_bytes(stream.read(8), "little")
    header = json.loads(stream.read(min(size, header_length)))
    ends: list[int] = [entry["data_offsets"][-1] for entry in header.values() if "data_offsets" in entry]
    return stream.tell() + max(ends, default=0)


def check_intact(files: Iterable[Path], advice: str) -> None:
    """Raise for the first of these files that is missing or damaged, with advice on what to do."""
    for file in files:
        if not is_intact(file):
            raise UserError(f"{describe_damage(file)} {advice}")


def describe_damage(file: Path) -> str:
    return f"{file} is {'cut short or damaged' if file.exists() else 'missing'}."


def step_of(path: Path) -> int:
    """Return the step in a name such as step-000020 or step-000020-0.parquet."""
    return int(path.stem.split("-")[1])
