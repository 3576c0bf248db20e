"""Hashes of the code, data and weights that a script hands to TRL. They are alike in every process and for any seed."""

import hashlib
import io
import json
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from itertools import islice
from random import Random
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from datasets import Dataset, fingerprint
from transformers import Trainer

from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.rewards.hashing import Hasher
from samrpo.user_code import files_digest, files_of

LEADING_WEIGHTS = 64
LEADING_ROWS = 100
"""A stream may never end, so it counts by this many rows."""
NO_SETTINGS = (Random, np.random.Generator, np.random.RandomState, torch.Generator, io.IOBase, Trainer)
"""Their state follows from the seed, or from how far training has come."""
OF_THE_TRAINER = {"method", "gamma", "tau", "output_dir", "run_name"}
"""In a script's dict of settings, these count for a function only if it names them."""

_before_training: dict[str, str] = {}
"""Maps the hash that some code had after training to the one that it had before."""


def code_digest(code: Any, name: str) -> str:
    """Hash a function, class or object by its code and the values that it uses. `name` is for messages."""
    file = io.BytesIO()
    hasher = ScriptHasher(file, names_in(code))
    try:
        hasher.dump(code)
    except Exception as error:  # Each class may refuse to be pickled in its own way.
        raise UserError(
            f"results_dir tells runs apart by their code, but {name} holds an object that cannot be hashed: {error}. "
            "Create that object inside the function."
        ) from error
    imported_when_called = files_of(hasher.imported)
    own = digest([hashlib.sha256(file.getbuffer()).hexdigest(), files_digest(imported_when_called)])
    return _before_training.get(own, own)


def names_in(code: Any) -> set[Any]:
    """Return the variables, attributes and texts that the user's code mentions, as far as it can be followed."""
    mentioned: set[Any] = set()
    with suppress(Exception):
        ScriptHasher(io.BytesIO(), mentioned).dump(code)
    return mentioned


@contextmanager
def keeping_digests(codes: Iterable[Any]) -> Iterator[None]:
    """Let the code keep its hash, whatever the block adds to its caches and counters. A script may loop over seeds."""
    hashed = [(code, code_digest(code, "a function")) for code in codes]
    try:
        yield
    finally:
        for code, before in hashed:
            with suppress(UserError):
                _before_training[code_digest(code, "a function")] = before


class ScriptHasher(Hasher):
    """Hashes what stays in the script's process, and so may hold a client, a model or the script's arguments."""

    def __init__(self, file: io.BytesIO, mentioned: set[Any]) -> None:
        super().__init__(file)
        self._mentioned = mentioned

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, NO_SETTINGS):
            return type(value).__name__
        if isinstance(value, torch.nn.Module):
            return weights_digest(value)
        if type(value) is dict and "seed" in value:
            unread = {"seed", *(OF_THE_TRAINER - self._mentioned)}
            return [(name, item) for name, item in value.items() if name not in unread]
        if _is_scripts_arguments(value):  # Those that the code never reads, such as the method, must not count.
            return [type(value), {name: item for name, item in vars(value).items() if name in self._mentioned}]
        return super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self._mentioned.update(value.co_names)
            self._mentioned.update(constant for constant in value.co_consts if isinstance(constant, str))
        reduced = super().reducer_override(value)
        is_code = isinstance(value, type | FunctionType | ModuleType)
        if reduced is not NotImplemented or is_code or type(value) in self.dispatch_table:
            return reduced
        try:
            return value.__reduce_ex__(self.proto)
        except (TypeError, RuntimeError):  # A lock or a socket.
            return str, (type(value).__name__,)

    def _can_import(self, module: str, file: str) -> bool:
        """Take all of the user's code as it is in memory, where the script may have changed its variables."""
        return False


def _is_scripts_arguments(value: Any) -> bool:
    """Return whether it is what an argument parser gives, and holds the seed."""
    is_parsed = isinstance(value, Namespace | SimpleNamespace) or is_dataclass(value)
    return is_parsed and not callable(value) and "seed" in getattr(value, "__dict__", {})


def weights_digest(model: torch.nn.Module) -> str:
    """Hash the first values of each weight, which tell a model from one that was trained or changed in memory.

    A new adapter adds nothing: its random half is left out, and its other half is zeros.
    """
    adapters = getattr(model, "peft_config", {}).keys()
    hashed = hashlib.sha256()
    for name, parameter in model.named_parameters():
        weight = parameter.data
        is_random = adapters & set(name.split(".")) and "lora_B" not in name
        is_elsewhere = weight.is_meta or hasattr(weight, "device_mesh")  # Reading a shard needs every process.
        if is_random or is_elsewhere:
            continue
        leading = weight.flatten()[:LEADING_WEIGHTS].cpu().float()
        if leading.any():
            hashed.update(leading.numpy().tobytes())
    return hashed.hexdigest()[:12]


def row_digest(row: Mapping[str, Any]) -> str:
    text = json.dumps(row, sort_keys=True, default=fingerprint.Hasher.hash)
    return digest(text, length=16)


def data_digest(data: Iterable[Mapping[str, Any]], in_order: bool) -> str:
    """Hash a data set's rows. A `Dataset`'s own fingerprint will not do, as it changes with the way it was made."""
    if isinstance(data, Dataset):
        tables = data.with_format("arrow").iter(batch_size=1000)  # As stored, so that no image is decoded.
        hashes = [row_digest(row) for table in tables for row in table.to_pylist()]
        transform = data.format["format_kwargs"].get("transform")
    else:
        hashes = [row_digest(row) for row in islice(data, LEADING_ROWS)]
        transform = None
    rows = hashes if in_order else sorted(hashes)
    return digest([rows, transform and code_digest(transform, "the data's transform")], length=64)
