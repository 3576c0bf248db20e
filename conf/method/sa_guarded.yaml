# Ours: SA-MRPO, with more weight for an objective that falls below its floor.
name: sa_guarded
