"""The reference that `Composer` is tested and timed against."""

from hydra import compose
from omegaconf import OmegaConf


class PlainComposer:
    """Calls Hydra's own `compose` for every config."""

    def __init__(self, name, search=()):
        self._name, self._search = name, search

    def compose(self, overrides, from_file=None):
        assert not from_file
        config = compose(self._name, [*self._search, *overrides], return_hydra_config=True)
        OmegaConf.set_struct(config, None)
        return config, config.hydra.runtime.choices
