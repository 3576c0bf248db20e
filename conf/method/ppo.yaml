# A critic and GAE on the weighted sum of the rewards. verl backend only.
name: ppo
