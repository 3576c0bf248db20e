"""Run folders as pandas DataFrames, tables and figures. Needs neither torch nor Hydra."""

from samrpo.analysis.load import load_evaluations, load_metrics, load_runs, load_samples, load_scores

__all__ = ["load_evaluations", "load_metrics", "load_runs", "load_samples", "load_scores"]
