"""Which methods a test can run with what it has."""

from samrpo.advantages import METHODS

OF_REWARDS_ALONE = [name for name, m in METHODS.items() if not (m.needs_gradients or m.twin or m.critic)]
"""Those whose advantages follow from the rewards, with no model and no other run."""
