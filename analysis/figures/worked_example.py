"""Figure 1 of the SA-MRPO paper: one group of four rollouts, and the advantages that three methods give them."""

import numpy as np

from samrpo.advantages import Objective, compute_advantages
from samrpo.advantages.arrays import Floats
from samrpo.analysis.figures.plot import Plot, layer, quantity

REWARDS = {"format": (97, 99, 100, 98), "correctness": (0, 1, 0, 5)}
PLAIN = "#8c8c8c"
REVERSED = "#d55e00"
TITLES = {"grpo": "GRPO", "gdpo": "GDPO", "sa_mrpo": "SA-MRPO, gamma=1"}
NOTE = (
    "The paper's example, computed by samrpo's estimators. Advantages are before batch normalisation. "
    "Orange: the opposite sign to GDPO's. The paper rounds the saturations, so its last digits differ."
)


def example_advantages() -> dict[str, Floats]:
    objectives = [Objective(name, high=100) for name in REWARDS]
    rewards_NK = np.transpose(list(REWARDS.values()))
    return {name: compute_advantages(rewards_NK, [0] * 4, objectives, name, gamma=1).raw for name in TITLES}


def example_plot() -> Plot:
    advantages = example_advantages()
    panels = {f"Advantage: {TITLES[method]}": raw_N for method, raw_N in advantages.items()}
    panels |= {f"Reward: {name}": np.array(rewards) for name, rewards in REWARDS.items()}

    values = []
    records = []
    for panel, (title, heights_N) in enumerate(panels.items()):
        is_advantage = panel < len(advantages)
        low, high = (-2.9, 2.4) if is_advantage else (0, 115)
        for rollout, (height, gdpos) in enumerate(zip(heights_N.tolist(), advantages["gdpo"], strict=True), start=1):
            colour = REVERSED if is_advantage and height * gdpos < 0 else PLAIN
            bar = {"panel": panel, "rollout": rollout, "height": height, "colour": colour, "low": low, "high": high}
            values.append(bar | {"text": f"{height:z.2f}" if is_advantage else str(height)})
            records.append({"measure": title, "rollout": rollout, "value": height})

    x = {"field": "rollout", "type": "ordinal", "axis": {"labelAngle": 0}}
    y = quantity("height", scale={"nice": False})
    bars = {"x": x, "y": y}
    layers = [
        layer("rule", encoding={"y": y | {"field": "low"}, "y2": {"field": "high"}}, opacity=0),  # It sets the scale.
        layer("bar", encoding=bars, fill={"expr": "datum.colour"}),
        layer("text", encoding=bars | {"text": {"field": "text"}}, dy={"expr": "datum.height < 0 ? 8 : -7"}),
    ]
    return Plot(list(panels), values, layers, records, NOTE, height=110)
