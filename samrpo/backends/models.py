"""The version of how a model is prompted and trained. It reads only JSON and templates, to keep planning light.

Where a run's starting model comes from: the embedded one, a folder, the hub, or another run.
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
from samrpo.runs.checkpoints import fault_of, is_whole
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
    if config.init_from:
        final = RunFolder(Path(config.init_from)).checkpoints.final
        if not final.is_dir():
            raise UserError(f"init_from={config.init_from} is not the folder of a run that finished training.")
        _check_weights(final)
        return ModelSource(str(final))
    if config.model.path == EMBEDDED:
        return EmbeddedModel(EMBEDDED)
    _check_weights(Path(config.model.path))
    return ModelSource(config.model.path, config.model.revision)


def model_version(config: Config) -> int:
    """2 if a correction changes this run's results, as docs/runs.md lists them, and otherwise 1."""
    model = replace(starting_model(config), needs_weights=False)
    folder = model.cached() if model.is_on_hub else Path(model.path) if model.is_folder else None
    if not folder:
        return 1
    traits = _traits(folder)
    adapts_experts = traits.has_experts and config.trains and config.lora.rank and not config.lora.modules
    return 2 if traits.always_affected or adapts_experts or tags_among(traits.special_tokens, config.task) else 1


class EmbeddedModel(ModelSource):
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
                if not folder.exists():  # Whoever held the lock may have made it.
                    discard_drafts(folder.parent)
                    with atomic(folder) as draft:
                        warm_start(draft)
        return ModelSource(str(folder)).pin()


def _check_weights(folder: Path) -> None:
    for file in sorted(folder.glob("[!.]*.safetensors")):
        if not is_whole(file):
            raise UserError(f"{fault_of(file)} Restore it, or choose another model.")


@dataclass(frozen=True)
class Traits:
    always_affected: bool
    has_experts: bool
    special_tokens: frozenset[str]


@functools.cache
def _traits(folder: Path) -> Traits:
    whole, tokenizer = _read(folder / "config.json"), _read(folder / "tokenizer_config.json")
    architecture = whole.get("text_config") or whole
    template = str(tokenizer.get("chat_template") or "") + "".join(f.read_text("utf-8") for f in folder.glob("*.jinja"))
    only_processor_has_template = not template and (folder / "chat_template.json").exists()
    is_capped = bool(architecture.get("attn_logit_softcapping"))
    has_experts = any(map(architecture.get, EXPERT_COUNTS)) and whole.get("model_type") not in PEFT_FINDS_EXPERTS

    added = [*tokenizer.get("added_tokens_decoder", {}).values()]
    added = added or _read(folder / "tokenizer.json").get("added_tokens", [])
    control = {token["content"] if isinstance(token, dict) else token for token in map(tokenizer.get, CONTROL_TOKENS)}
    special = frozenset(token["content"] for token in added if token.get("special")) - control
    return Traits("strftime_now" in template or only_processor_has_template or is_capped, has_experts, special)


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (TypeError, ValueError) as error:
        raise UserError(f"{file} is damaged: {error}") from error
