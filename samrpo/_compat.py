"""Keeps the names that release 0.1 had under `samrpo.advantages` working.

Users' methods import them, and a method's source is part of its runs' ids, so an edited import would start new runs.
"""

import sys
from importlib import import_module
from operator import attrgetter

from samrpo import advantages
from samrpo.advantages import arrays, batch, methods, normalise, running, stages

MOVED = {
    "agreement": "diagnostics",
    "batch_step": "normalise",
    "bounds": "extensions",
    "choice": "methods",
    "conflict": "gd2po",
    "conventions": "batch",
    "groups": "batch",
    "influence": "drw",
    "matched": "extensions",
    "objective": "batch",
    "options": "stages",
    "overlong": "baselines",
    "saturation": "sa_mrpo",
    "schedule": "extensions",
    "stage_checks": "stages",
    "variation": "baselines",
}
RENAMED: dict[object, dict[str, object]] = {
    arrays: {"denoise": arrays.zero_roundoff},
    normalise: {
        "groups_with_signal": normalise.nonconstant_groups,
        "not_at_all": normalise.unnormalised,
        "standardise_batch": normalise.whiten,
    },
    stages: {
        "as_weights": stages.check_weights,
        "as_terms": stages.check_terms,
        "as_verdict": stages.check_filter_output,
    },
    methods: {"fixed_weights": stages.fixed_weights, "keep_all": stages.keep_all},
    stages.Method: {"options": property(methods.options_of)},
    batch.Batch: {"votes_N": property(attrgetter("sample_weights_N"))},
    batch.Convention: {"tokens_vote": property(attrgetter("token_weighted"))},
    running.RunningEstimator: {"rehearse": running.RunningEstimator.validate},
}


def add_old_names() -> None:
    for old, new in MOVED.items():
        module = sys.modules[f"samrpo.advantages.{old}"] = import_module(f"samrpo.advantages.{new}")
        setattr(advantages, old, module)
    for owner, names in RENAMED.items():
        for old, value in names.items():
            setattr(owner, old, value)
