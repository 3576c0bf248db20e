"""The reward that experiment.yaml finds beside itself."""

import re


def ends_with_one_box(completions: list[str]) -> list[float]:
    return [float(text.count("\\boxed{") == 1 and bool(re.search(r"\\boxed\{.*\}\W*\Z", text))) for text in completions]
