"""From an N x K matrix of rewards to N advantages, in pure float64 numpy.

Start with sa_mrpo.py or gd2po.py, then estimator.py.
Suffixes give shapes: N rollouts, K objectives, G groups (the rollouts of one prompt).
"""

from samrpo.advantages.batch import CONVENTIONS, Objective
from samrpo.advantages.estimator import AdvantageResult, compute_advantages
from samrpo.advantages.methods import METHODS
from samrpo.advantages.stages import Method

__all__ = ["CONVENTIONS", "METHODS", "AdvantageResult", "Method", "Objective", "compute_advantages"]
