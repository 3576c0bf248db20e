# verl's trainer on Ray: FSDP2 updates and vLLM rollouts, on resources.nodes x resources.gpus GPUs.
name: verl
