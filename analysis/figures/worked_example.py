"""Figure 1 of the SA-MRPO paper: one group of four rollouts, and the advantages that three methods give them."""

import numpy as np
from matplotlib.figure import Figure, SubFigure

from samrpo.advantages import Objective, compute_advantages
from samrpo.advantages.arrays import Floats
from samrpo.analysis.figures.chart import blank_figure
from samrpo.analysis.figures.panels import PAGE_INCHES

REWARDS = {"format": (97, 99, 100, 98), "correctness": (0, 1, 0, 5)}
ROLLOUTS = ("1", "2", "3", "4")
TITLES = {"grpo": "GRPO", "gdpo": "GDPO", "sa_mrpo": "SA-MRPO, gamma = 1"}
NOTE = (
    "The paper's example, computed by samrpo's estimators. Advantages are before the batch step. "
    "Hatched: the opposite sign to GDPO's. The paper rounds the saturations, so its last digits differ."
)


def example_advantages() -> dict[str, Floats]:
    objectives = [Objective(name, high=100) for name in REWARDS]
    rewards_NK = np.transpose(list(REWARDS.values()))
    return {name: compute_advantages(rewards_NK, [0] * 4, objectives, name, gamma=1).raw for name in TITLES}


def draw_example() -> Figure:
    figure = blank_figure(PAGE_INCHES, 2.3)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(1, 3.1))[0]
    _draw_rewards(left)
    _draw_advantages(right)
    return figure


def _draw_rewards(frame: SubFigure) -> None:
    panels = frame.subplots(2, sharex=True)
    for axes, (name, rewards) in zip(panels, REWARDS.items(), strict=True):
        bars = axes.bar(ROLLOUTS, rewards, color="0.55")
        axes.bar_label(bars, fontsize=7, padding=1)
        axes.set(title=f"{name}, out of 100", ylim=(0, 130), yticks=(0, 100))
        axes.grid(False)
    panels[-1].set_xlabel("rollout")


def _draw_advantages(frame: SubFigure) -> None:
    advantages = example_advantages()
    panels = frame.subplots(1, len(TITLES), sharey=True)
    for axes, (method, raw_N) in zip(panels, advantages.items(), strict=True):
        bars = axes.bar(ROLLOUTS, raw_N, color=["#0072B2" if value > 0 else "#E69F00" for value in raw_N])
        reversed_N = raw_N * advantages["gdpo"] < 0
        for bar, is_reversed in zip(bars, reversed_N, strict=True):
            bar.set_hatch("/////" if is_reversed else "")
        labels = [f"{value:z.2f}".replace("-", "\N{MINUS SIGN}") for value in raw_N]
        axes.bar_label(bars, labels, fontsize=7, padding=2)
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set(title=TITLES[method], xlabel="rollout", ylim=(-2.5, 2.1))
        axes.grid(False)
    panels[0].set_ylabel("advantage")
