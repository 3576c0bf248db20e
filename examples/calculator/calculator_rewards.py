"""The reward that experiment.yaml finds beside itself. In a task with tools, each completion is a list of messages."""

import re


def ends_with_answer(completions: list[list[dict]]) -> list[float]:
    replies = [messages[-1]["content"].strip() for messages in completions]
    return [float(bool(re.fullmatch(r"Answer: \d+", reply))) for reply in replies]
