"""Makes every Python start sooner that has this folder on its PYTHONPATH. Imports take most of a story's time."""

import atexit
import gc
import sys

# Libraries make a million objects that live for ever. The collector would scan them many times, and again on exit.
gc.set_threshold(100_000, 50, 100)
atexit.register(gc.freeze)

if sys.argv[0].endswith("ray/_private/workers/default_worker.py"):
    import ray_forks

    ray_forks.become_a_fork()
