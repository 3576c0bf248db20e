"""A run's starting model: an embedded one, a folder, one on the hub, or another run's final model."""

from pathlib import Path

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource, folder_digest
from samrpo.runs.checkpoints import check_intact
from samrpo.runs.folder import RunFolder
from samrpo.storage import cache_dir

EMBEDDED = ("embedded", "embedded_agent")
"""The values of `model.path` for the models that ship with the package. Each names a folder beside this file."""


def starting_model(config: Config) -> ModelSource:
    """Return the model that the run starts from. Raise if local weights are damaged."""
    named = ModelSource(config.model.path, config.model.revision, trust_remote_code=config.model.trust_remote_code)
    if config.init_from:
        source = RunFolder(Path(config.init_from))
        source.refuse_trls()
        final = source.checkpoints.final
        if not final.is_dir():
            raise UserError(f"init_from={config.init_from} is not the folder of a run that finished training.")
        _check_weights(final)
        return named.at(final)
    if config.model.path == "embedded" and config.task.tools:
        raise UserError("The default model cannot call tools. Choose one that can, such as model=tiny_agent.")
    if config.model.path in EMBEDDED:
        return EmbeddedModel(config.model.path)
    _check_weights(Path(config.model.path))
    return named


class EmbeddedModel(ModelSource):
    """A tiny model whose weights ship with the package. tiny.py or tiny_agent.py made them."""

    @property
    def is_on_hub(self) -> bool:
        return False

    def fingerprint(self) -> dict[str, str | int | None]:
        return {self.path: 1}

    def pin(self, commit: str | None = None) -> tuple[ModelSource, str]:
        """Return the weights that ship, and their content hash.

        A run that release 0.1 began has to resume from its own starting weights, which that release left in the cache.
        """
        cached = cache_dir() / self.path / "v1"
        began_from_cache = commit and cached.exists() and folder_digest(cached, with_code=False) == commit
        folder = cached if began_from_cache else Path(__file__).with_name(self.path)
        return ModelSource(str(folder)).pin()


def _check_weights(folder: Path) -> None:
    check_intact(sorted(folder.glob("[!.]*.safetensors")), "Restore it, or choose another model.")
