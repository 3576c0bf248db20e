"""`cluster=slurm`: run a sweep as a job array. submission.py submits it, and task.py runs inside each job."""
