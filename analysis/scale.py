"""Small runs check the code. They say nothing of the papers' results, and every output says so."""

import pandas as pd

SMALL_MODELS = {"embedded", "HuggingFaceTB/SmolLM2-135M-Instruct"}
GENERATED_TASKS = {"sums", "long_sums", "word_problems"}
SMALL_SCALE = "Small-scale check, not the paper's result."


def is_small(model: str, task: str, scale: str | None) -> bool:
    return model in SMALL_MODELS or task in GENERATED_TASKS or scale in ("smoke", "one_gpu")


def scale_note(runs: pd.DataFrame) -> str:
    settings = runs.reindex(columns=["model.path", "task.name", "scale"]).itertuples(index=False)
    return SMALL_SCALE if any(is_small(*setting) for setting in settings) else ""
