"""Hugging Face models, from a folder or the hub: naming, fetching, pinning and loading them. Imports are lazy."""

import functools
import hashlib
import json
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samrpo.errors import UserError
from samrpo.storage import sha256_of

if TYPE_CHECKING:
    import torch

MODEL_SUFFIXES = {".bin", ".jinja", ".json", ".model", ".safetensors", ".tiktoken", ".txt"}
WEIGHT_NAMES = ("model.safetensors", "pytorch_model.bin")
"""In transformers' order of preference."""
CONFIG_AND_TOKENIZER = r"[^/]+\.(codes|json|model|spm|tiktoken|txt)|tokenizer\.[^/]+|.+\.jinja"
"""The files to fetch besides weights, such as `config.json`, `merges.txt` and `chat_template.jinja`."""
OWN_CODE = r"[^/]+\.py"
TOKENIZER = r"(tokenizer|tekken|vocab).*|.+\.model"
"""A file that shows a tokenizer is there, such as `tokenizer.json`, `vocab.txt` or `spiece.model`."""
COMMIT = r"[0-9a-f]{40}"
ADAPTER_ADVICE = "To use an adapter, save its model with peft's merge_and_unload(), and give that folder."
UNTRUSTED = "it needs code of its own. Read its .py files and, for the policy, set model.trust_remote_code=true."
HUB_TIMEOUT_SECONDS = 5
DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"


@dataclass(frozen=True)
class ModelSource:
    path: str
    """An absolute folder or a hub id."""
    revision: str | None = None
    needs_weights: bool = True
    """False for a model that a server runs."""
    trust_remote_code: bool = False

    @property
    def is_folder(self) -> bool:
        return Path(self.path).is_absolute()

    @property
    def is_on_hub(self) -> bool:
        return not self.is_folder

    def at(self, folder: Path) -> "ModelSource":
        """Return a saved copy of this model, whose code is trusted as this one's is."""
        return ModelSource(str(folder), trust_remote_code=self.trust_remote_code)

    def fingerprint(self) -> dict[str, str | int | None]:
        """Return what identifies the model in a run's id. A folder counts by its content, not its path."""
        if self.is_folder:
            return {"sha256": folder_digest(Path(self.path), self.trust_remote_code)}
        return {"hub": self.path, "revision": self.revision}

    def pin(self, commit: str | None = None) -> tuple["ModelSource", str]:
        """Return this source fixed to one commit, and that commit. For a folder, return its content hash."""
        if self.is_folder:
            return self, folder_digest(Path(self.path), self.trust_remote_code)
        commit = commit or self.as_folder().name
        return replace(self, revision=commit), commit

    def load(self, auto_class: Any, **settings: Any) -> Any:
        """Return `auto_class.from_pretrained` of this model. Any failure is a `UserError` of one line."""
        folder = self.as_folder()  # Given a hub id, transformers asks the hub even about a commit that is cached.
        if auto_class.__name__.startswith("Auto"):
            settings["trust_remote_code"] = self.trust_remote_code
        try:
            return auto_class.from_pretrained(folder, **settings)
        except Exception as error:  # Each file format has errors of its own.
            first_line, _, _ = str(error).strip().partition("\n")
            reason = UNTRUSTED if "trust_remote_code=True" in str(error) else first_line
            raise UserError(f"{auto_class.__name__} cannot load {self.path}: {reason}") from error

    def load_weights(self, auto_class: Any, **settings: Any) -> Any:
        """Load a model, and raise if weights are missing. transformers would only warn and fill them randomly."""
        model, report = self.load(auto_class, output_loading_info=True, **settings)
        missing = sorted(report["missing_keys"])
        if missing:
            raise UserError(f"{self.path} is not a {type(model).__name__}: it has no weights for {missing[0]}.")
        return model

    def load_architecture(self) -> Any:
        """Return the model's config. Raise unless it is a causal language model."""
        from transformers import AutoConfig
        from transformers.models.auto import modeling_auto as auto

        config = self.load(AutoConfig)
        kind = config.model_type
        generates = (
            kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
            or kind in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
            or _has_own_causal_lm(config)
        )
        is_encoder = kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
        if config.is_encoder_decoder or is_encoder or not generates:
            raise UserError(f"{self.path} is a {kind} model. Only causal (decoder-only) language models can be used.")
        return config

    def load_language_model(self, dtype: str = "float32", **settings: Any) -> Any:
        """Load the model. `auto` keeps the stored precision, and so maps the files into memory without copying them."""
        return self.load_weights(language_model_class(self.load_architecture()), dtype=dtype, **settings)

    def copy_processor(self, target: Path) -> None:
        """Copy the files that a multimodal model's processor needs beside the tokenizer's."""
        for pattern in ("*processor_config.json", "chat_template.json"):
            for file in self.as_folder().glob(pattern):
                shutil.copyfile(file, target / file.name)

    def as_folder(self) -> Path:
        """Return the folder with the model's files, fetching them if necessary. A cached commit needs no network."""
        if self.is_folder:
            return Path(self.path)
        is_commit = re.fullmatch(COMMIT, self.revision or "")
        cached = self.cached() if is_commit else None
        return cached or self.fetch()

    def fetch(self) -> Path:
        """Download a hub model's uncached files, and return its folder, whose name is the commit."""
        from huggingface_hub import is_offline_mode

        fault = _try_download(self)
        folder = self.cached()
        if not folder:
            raise UserError(self._why_missing(fault))
        if fault and not is_offline_mode():
            print(f"No {self.path} from the hub ({fault}). Using the cached commit {folder.name}.", file=sys.stderr)
        return folder

    def _why_missing(self, fault: str | None) -> str:
        """Return the message for a model that neither the hub nor the cache supplied."""
        path = Path(self.path)
        hint = _did_you_mean(path)
        looks_like_folder = self.path.count("/") > 1 or ("/" in self.path and path.parent.is_dir())
        if looks_like_folder or hint:
            return f"There is no folder {path.absolute()}, nor such a hub model.{hint}"
        if fault == "RemoteEntryNotFoundError":
            return f"{self.path} has no config.json. It may hold a PEFT adapter or GGUF files. {ADAPTER_ADVICE}"
        return (
            f"The model {self.path} is not a folder here, and the Hugging Face hub did not supply it "
            f"({fault or 'it lacks weights or a tokenizer'}). "
            "Check its id and revision, your connection, and HF_TOKEN."
        )

    def cached(self) -> Path | None:
        """Return a hub model's cached folder, or None unless that holds its config, tokenizer and weights."""
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        try:
            config = try_to_load_from_cache(self.path, "config.json", revision=self.revision)
        except HFValidationError:
            return None
        if not isinstance(config, str):
            return None
        folder = Path(config).parent
        has_tokenizer = any(re.fullmatch(TOKENIZER, file.name) for file in folder.iterdir())
        if not has_tokenizer:
            return None
        if not weight_files(folder) and self.needs_weights:
            return None
        return folder


def weight_files(folder: Path) -> list[Path]:
    """Return the weight file or shards that transformers would load, or [] if no set is complete."""
    for names in _weight_sets(folder):
        files = [folder / name for name in names]
        if all(file.is_file() for file in files):
            return files
    return []


@functools.cache
def why_unreachable(hub: str) -> str | None:
    """Return why the hub does not answer, or None if it does. Behind a firewall, its client would wait for minutes."""
    import httpx
    from huggingface_hub import get_session

    try:
        get_session().head(hub, timeout=HUB_TIMEOUT_SECONDS, follow_redirects=False)
    except httpx.HTTPError as error:
        return type(error).__name__
    return None


def choose_device(setting: str) -> "torch.device":
    import torch

    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"There is no device {setting}: torch sees {torch.cuda.device_count()} GPUs. Use device=auto.")
    return device


def language_model_class(config: Any) -> Any:
    """Return the `Auto` class that builds a language model from this config."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, AutoModelForImageTextToText

    is_causal_lm = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or _has_own_causal_lm(config)
    return AutoModelForCausalLM if is_causal_lm else AutoModelForImageTextToText


def _has_own_causal_lm(config: Any) -> bool:
    return "AutoModelForCausalLM" in getattr(config, "auto_map", {})


def _try_download(source: ModelSource) -> str | None:
    """Download a hub model into the cache. Return why that failed, or None if it did not."""
    from huggingface_hub import constants, is_offline_mode

    if is_offline_mode():
        return "HF_HUB_OFFLINE is set"
    try:
        unreachable = why_unreachable(constants.ENDPOINT)
        if unreachable:
            return unreachable
        _download(source)
    except Exception as error:  # The hub's client, httpx and the disk each have errors of their own.
        return getattr(error, "strerror", None) or type(error).__name__
    return None


def _download(source: ModelSource) -> None:
    """Download the config, the tokenizer and one weight format. Weights come last, as they mark it complete."""
    from huggingface_hub import hf_hub_download, list_repo_files

    folder = Path(hf_hub_download(source.path, "config.json", revision=source.revision)).parent
    commit = folder.name
    offered = set(list_repo_files(source.path, revision=commit))
    wanted = f"{CONFIG_AND_TOKENIZER}|{OWN_CODE}" if source.trust_remote_code else CONFIG_AND_TOKENIZER
    for name in sorted(offered):
        if re.fullmatch(wanted, name):
            hf_hub_download(source.path, name, revision=commit)

    if not source.needs_weights:
        return
    for names in _weight_sets(folder):
        if offered.issuperset(names):
            for name in names:
                hf_hub_download(source.path, name, revision=commit)
            return


def _weight_sets(folder: Path) -> Iterator[list[str]]:
    """Yield each set of files that could hold the weights: one file, or the shards that an index lists."""
    for name in WEIGHT_NAMES:
        yield [name]
        index = folder / f"{name}.index.json"
        if index.is_file():
            yield _shards_in(index)


def _shards_in(index: Path) -> list[str]:
    try:
        weight_map = json.loads(index.read_bytes())["weight_map"]
    except (KeyError, ValueError) as error:
        raise UserError(f"{index} is damaged. Download it again.") from error
    return sorted(set(weight_map.values()))


def _did_you_mean(path: Path) -> str:
    """Return a hint that names a similarly named model folder beside `path`, or ""."""
    names = [config.parent.name for config in path.parent.glob("*/config.json")]
    nearest = get_close_matches(path.name, names, n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


@functools.cache
def folder_digest(folder: Path, with_code: bool) -> str:
    """Hash the names and contents of a model's files. Raise unless the folder holds a whole model."""
    if not folder.exists():
        raise UserError(f"There is no folder {folder}.{_did_you_mean(folder)}")
    if (folder / "adapter_config.json").is_file() and not weight_files(folder):
        raise UserError(f"{folder} holds a PEFT adapter, not a whole model. {ADAPTER_ADVICE}")
    if not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a model's folder: it has no config.json.")

    suffixes = {*MODEL_SUFFIXES, ".py"} if with_code else MODEL_SUFFIXES
    files = sorted(path for path in folder.iterdir() if path.suffix in suffixes and path.is_file())
    listing = "".join(f"{path.name} {sha256_of(path)}\n" for path in files)
    return hashlib.sha256(listing.encode()).hexdigest()
