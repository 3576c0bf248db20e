"""Where a run's starting model comes from: the embedded one, a folder, the hub, or another run."""

from pathlib import Path

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.runs.checkpoints import fault_of, is_whole
from samrpo.runs.folder import RunFolder
from samrpo.storage import atomic, cache_dir, discard_drafts, locked

EMBEDDED = "embedded"
EMBEDDED_VERSION = 1
"""Part of a run's identity. Raise it with any change to the warm start."""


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


def _check_weights(folder: Path) -> None:
    for file in sorted(folder.glob("[!.]*.safetensors")):
        if not is_whole(file):
            raise UserError(f"{fault_of(file)} Restore it, or choose another model.")
