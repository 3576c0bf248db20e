"""Hash a script's function by what it does, alike in any process. The hash is part of a run's id.

`datasets.fingerprint.Hasher` will not do. Its hash changes with the script's name, with a comment in the function and
with a new API key, each of which would train a finished run again. It also ignores the order of a dict.
"""

import hashlib
import io
import re
from logging import Logger
from random import Random
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import IO, Any

import numpy as np

from samrpo.rewards.pickling import Pickler, closure_of
from samrpo.secrets import MASK, is_secret_variable

CLASS_BOOKKEEPING = re.compile(r"__\w+__|_abc_impl")


def hash_of(value: Any, with_hints: bool = False) -> str:
    file = io.BytesIO()
    Hasher(file, with_hints).dump(value)
    return hashlib.sha256(file.getbuffer()).hexdigest()


class Hasher(Pickler):
    """Writes a pickle that is only hashed, without file names, line numbers, or what differs between processes.

    A change to what it writes changes the ids of stored runs.
    """

    def __init__(self, file: IO[bytes], with_hints: bool = False) -> None:
        super().__init__(file, with_hints)
        self.held: set[int] = set()
        """The ids of the objects that were written."""

    def persistent_id(self, value: Any) -> Any:
        """Return a stand-in for a value whose own pickle varies, or None to pickle it as it is."""
        self.held.add(id(value))
        match value:
            case str() if type(value) is str:  # As a number, since pickle tells equal strings from identical ones.
                text = self._without_secrets(value)
                return int.from_bytes(hashlib.sha256(text.encode(errors="surrogatepass")).digest())
            case Logger():
                return "Logger"
            case MethodType() | BuiltinMethodType() if isinstance(value.__self__, Random | np.random.RandomState):
                return value.__name__  # As `random.choice`, whose generator each process seeds anew.
            case set() | frozenset():
                return sorted(value, key=hash_of)
            case _ if _is_tensor_or_tokenizer(value):  # A tensor's pickle has addresses, and a tokenizer's has caches.
                from datasets import fingerprint

                return fingerprint.Hasher.hash(value)
        return super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        """Reduce the code, functions, classes and modules that are pickled whole to the parts that have an effect."""
        reduced = super().reducer_override(value)
        is_pickled_whole = reduced is not NotImplemented
        match value:
            case CodeType():
                arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
                return _only([value.co_code.hex(), value.co_consts, value.co_names, arguments])
            case FunctionType() if is_pickled_whole:
                _, slots = reduced[2]  # cloudpickle's state, which has only the globals that the function uses.
                held = value.__defaults__, value.__kwdefaults__, vars(value), slots["__globals__"], closure_of(value)
                description = [value.__name__, value.__doc__, slots["__annotations__"]] if self.with_hints else []
                return _only([value.__code__, *held, *description])
            case type() if is_pickled_whole and len(reduced) > 2:  # A built-in type has no state.
                return _only([value.__bases__, members(value)])
            case ModuleType() if value in self._by_value:
                return _only(members(value))
        return reduced

    def refuse_keys(self, value: Any) -> None:
        """Refuse nothing, as only the hash is stored."""

    def _without_secrets(self, text: str) -> str:
        for secret, variable in self._variables.items():
            if secret in text and is_secret_variable(variable):
                text = text.replace(secret, MASK)
        return text


def members(owner: Any) -> dict[str, Any]:
    """Return the attributes of a module, class or function, without those that Python keeps for itself."""
    own = sorted(vars(owner).items())
    return {name: item for name, item in own if isinstance(item, FunctionType) or not CLASS_BOOKKEEPING.fullmatch(name)}


def _only(parts: Any) -> tuple[Any, ...]:
    """Return a reduction that writes these parts. They are its state, so they may refer back to the object."""
    return object, (), parts


def _is_tensor_or_tokenizer(value: Any) -> bool:
    """Tell by the names of its classes, so that neither library is imported."""
    if not type(value).__module__.startswith(("torch", "transformers")):
        return False
    return any(kind.__name__ in ("Tensor", "PreTrainedTokenizerBase") for kind in type(value).__mro__)
