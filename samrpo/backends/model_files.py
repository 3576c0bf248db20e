"""Write a model's folder from stored ones: a copy of one, or a weighted average of several."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import safe_open

from samrpo.advantages.running import STATE_FILE
from samrpo.errors import UserError
from samrpo.pretrained import CONFIG_AND_TOKENIZER, OWN_CODE, weight_files
from samrpo.runs.checkpoints import BEST_FILE, check_intact

if TYPE_CHECKING:
    from torch import Tensor

ADAPTER_FILE = "adapter.pt"
PICK_FILE = "pick.json"
RECORDS = (STATE_FILE, BEST_FILE, PICK_FILE)
"""The JSON files beside a model that are no part of it."""


def check_weights(model: Path) -> None:
    """Raise unless the folder has all of a model's weights."""
    files = weight_files(model)
    if not files:
        raise UserError(f"{model} has lost its weights.")
    check_intact(files, "Restore it.")


def copy_model(model: Path, target: Path) -> None:
    """Copy a model's weights, config and tokenizer into a folder. Whatever else training stored stays behind."""
    _copy_settings(model, target)
    for file in weight_files(model):
        shutil.copyfile(file, target / file.name)


def write_blend(shares: Mapping[Path, float], target: Path) -> None:
    """Write the weighted average of these models into a folder, one tensor at a time. The shares add up to 1."""
    if len(shares) == 1:
        copy_model(next(iter(shares)), target)
        return
    import torch

    files = {model: _files_by_tensor(model) for model in shares}
    template = min(shares, key=lambda model: len(files[model]))  # One backend also stores a tied output layer.
    _check_alike(files, template)
    _copy_settings(template, target)

    # The library writes only whole files. So each keeps the template's header, and gets its tensors in that order.
    for file in weight_files(template):
        with safe_open(file, "pt") as stored:
            names = stored.offset_keys()
        with (target / file.name).open("wb") as blend:
            blend.write(_header(file))
            for name in names:
                tensor = _averaged(name, {files[model][name]: share for model, share in shares.items()}, file)
                blend.write(tensor.reshape(-1).view(torch.uint8).numpy().data)


def _averaged(name: str, shares: Mapping[Path, float], template: Path) -> "Tensor":
    """Return the weighted average of one tensor in these files, in the type that it has in `template`."""
    import torch

    own = _read(template, name)
    if not own.is_floating_point():
        return own
    total = torch.zeros(own.shape)
    for file, share in shares.items():
        total.add_(_read(file, name), alpha=share)
    return total.to(own.dtype)


def _read(file: Path, name: str) -> "Tensor":
    """Read one tensor. The file is opened for each, as all that was read stays in memory while it is open."""
    with safe_open(file, "pt") as stored:
        tensor: Tensor = stored.get_tensor(name)
    return tensor


def _header(file: Path) -> bytes:
    with file.open("rb") as stream:
        length = stream.read(8)
        return length + stream.read(int.from_bytes(length, "little"))


def _files_by_tensor(model: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in weight_files(model):
        with safe_open(file, "pt") as stored:
            files |= dict.fromkeys(stored.keys(), file)
    return files


def _check_alike(files: Mapping[Path, Mapping[str, Path]], template: Path) -> None:
    for model, own in files.items():
        missing = sorted(files[template].keys() - own.keys())
        if missing:
            raise UserError(f"{model} cannot be averaged with {template}: it has no tensor {missing[0]}.")


def _copy_settings(model: Path, target: Path) -> None:
    for file in sorted(model.rglob("[!.]*")):
        name = file.relative_to(model).as_posix()
        if re.fullmatch(f"{CONFIG_AND_TOKENIZER}|{OWN_CODE}", name) and name not in RECORDS:
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, target / name)
