"""Turn configs into finished runs. Start at sweep.py: it plans each run (plan.py) and starts its worker.py."""
