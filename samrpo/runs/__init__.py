"""A run on disk: its folder, checkpoints, lock, label and provenance, and the process or Slurm job that runs it."""

DEFAULT_RESULTS_DIR = "outputs"
