"""`samrpo score`: grade a file of responses, one JSON line for each row."""

import json
import logging
import math
from pathlib import Path

from samrpo.records import Problem, Response
from samrpo.rewards.builtin import BUILTIN
from samrpo.rewards.reward import load_reward, score_all, unusable_references
from samrpo.tasks.files import read_rows

log = logging.getLogger(__name__)

GRADERS = {
    "math": {"correctness": "math_correctness", "format": "math_format"},
    "code": {"pass_rate": "pass_rate", "executability": "executability"},
    "tools": {"correctness": "tool_correctness", "format": "tool_format", "length": "tool_length"},
}
ROWS_AT_ONCE = 256


def score_file(task: str, path: Path, sandbox: bool, prelude: bool = False) -> None:
    rewards = [
        load_reward(name, reward, {"sandbox": sandbox, "prelude": prelude} if BUILTIN[reward].runs_code else {})
        for name, reward in GRADERS[task].items()
    ]
    rows = read_rows(path, required=["response", "reference"])
    responses = [
        Response(Problem(r.text("prompt"), r.text("reference").strip() or None, origin=r.origin), r.text("response"))
        for r in rows
    ]
    for row, reason in sorted(unusable_references(rewards, [response.problem for response in responses]).items()):
        log.warning("%s: %s.", rows[row].origin, reason.rstrip("."))
    for start in range(0, len(responses), ROWS_AT_ONCE):
        for scores in score_all(rewards, responses[start : start + ROWS_AT_ONCE]).tolist():
            values = [None if math.isnan(score) else score for score in scores]
            print(json.dumps(dict(zip(GRADERS[task], values, strict=True))))
