"""Multi-reward RL post-training of language models. Importing this loads numpy and nothing heavier."""

from samrpo._compat import add_old_names
from samrpo.advantages import AdvantageResult, Method, Objective, compute_advantages

__all__ = ["AdvantageResult", "Method", "Objective", "compute_advantages"]
__version__ = "0.1.0"

add_old_names()
