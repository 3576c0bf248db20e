"""A run's starting model: where it comes from, and the version of how it is prompted and trained.

The model is the embedded one, a folder, one on the hub, or another run's final model. Planning imports this module, so
it does not load torch: the version is found from JSON files and chat templates alone.
"""

import functools
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from samrpo.backends.tags import tags_among
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.runs.checkpoints import describe_damage, is_intact
from samrpo.runs.folder import RunFolder
from samrpo.storage import atomic, cache_dir, discard_drafts, locked

EMBEDDED = "embedded"
EMBEDDED_VERSION = 1
"""Part of a run's identity. Raise it with any change to the warm start."""


EXPERT_COUNTS = {"num_experts", "num_local_experts", "n_routed_experts"}
PEFT_FINDS_EXPERTS = {"mixtral", "olmoe", "qwen2_moe", "qwen3_moe", "qwen3_next"}
"""LoRA adapted these families' experts in version 1 too."""
CONTROL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")


def starting_model(config: Config) -> ModelSource:
    """Return the model that the run starts from. Raise if local weights are damaged."""
    named = ModelSource(config.model.path, config.model.revision, trust_remote_code=config.model.trust_remote_code)
    if config.init_from:
        final = RunFolder(Path(config.init_from)).checkpoints.final
        if not final.is_dir():
            raise UserError(f"init_from={config.init_from} is not the folder of a run that finished training.")
        _check_weights(final)
        return named.at(final)
    if config.model.path == EMBEDDED:
        return EmbeddedModel(EMBEDDED)
    _check_weights(Path(config.model.path))
    return named


def model_version(config: Config) -> int:
    """Return 2 if a correction listed in docs/runs.md changes this run's results, and otherwise 1."""
    model = replace(starting_model(config), needs_weights=False)
    folder = model.cached() if model.is_on_hub else Path(model.path) if model.is_folder else None
    if not folder:
        return 1
    traits = _read_traits(folder)
    adapts_experts = traits.has_experts and config.trains and config.lora.rank and not config.lora.modules
    return 2 if traits.always_affected or adapts_experts or tags_among(traits.special_tokens, config.task) else 1


class EmbeddedModel(ModelSource):
    """The tiny model that ships as code. It is trained on first use, and then cached."""

    @property
    def is_on_hub(self) -> bool:
        return False

    def fingerprint(self) -> dict[str, str | int | None]:
        return {"embedded": EMBEDDED_VERSION}

    def pin(self, commit: str | None = None) -> tuple[ModelSource, str]:
        from samrpo.backends.tiny import warm_start

        folder = cache_dir() / "embedded" / f"v{EMBEDDED_VERSION}"
        if not folder.exists():
            with locked(folder.with_name("lock")):
                if not folder.exists():  # Another process may have made it while this one waited.
                    discard_drafts(folder.parent)
                    with atomic(folder) as draft:
                        warm_start(draft)
        return ModelSource(str(folder)).pin()


def _check_weights(folder: Path) -> None:
    for file in sorted(folder.glob("[!.]*.safetensors")):
        if not is_intact(file):
            raise UserError(f"{describe_damage(file)} Restore it, or choose another model.")


@dataclass(frozen=True)
class ModelTraits:
    """The properties of a model that decide which corrections affect it."""

    always_affected: bool
    has_experts: bool
    special_tokens: frozenset[str]


@functools.cache
def _read_traits(folder: Path) -> ModelTraits:
    config, tokenizer = _read_json(folder / "config.json"), _read_json(folder / "tokenizer_config.json")
    architecture = config.get("text_config") or config
    template = str(tokenizer.get("chat_template") or "") + "".join(f.read_text("utf-8") for f in folder.glob("*.jinja"))
    only_processor_has_template = not template and (folder / "chat_template.json").exists()
    is_capped = bool(architecture.get("attn_logit_softcapping"))
    has_experts = any(map(architecture.get, EXPERT_COUNTS)) and config.get("model_type") not in PEFT_FINDS_EXPERTS

    added = [*tokenizer.get("added_tokens_decoder", {}).values()]
    added = added or _read_json(folder / "tokenizer.json").get("added_tokens", [])
    control = {token["content"] if isinstance(token, dict) else token for token in map(tokenizer.get, CONTROL_TOKENS)}
    special = frozenset(token["content"] for token in added if token.get("special")) - control
    return ModelTraits("strftime_now" in template or only_processor_has_template or is_capped, has_experts, special)


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (TypeError, ValueError) as error:
        raise UserError(f"{file} is damaged: {error}") from error
