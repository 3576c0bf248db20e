# Ours: SA-MRPO, which falls back on the configured weights while any reward is under its floor.
name: sa_fallback
