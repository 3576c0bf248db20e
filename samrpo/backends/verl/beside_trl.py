"""Import this to let verl build a model where TRL is installed. verl's workers load it as their `external_lib`.

verl patches TRL's value head, and fails if TRL has none, as in 1.20. This hides such a TRL from that patch.
"""

from importlib import util

from verl.models.transformers import monkey_patch

if util.find_spec("trl") and not util.find_spec("trl.experimental.ppo"):
    monkey_patch.is_trl_available = lambda: False
