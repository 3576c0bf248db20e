"""Turn configs into runs. Start at sweep.py: it plans each run (plan.py), and local.py starts its worker.py."""
