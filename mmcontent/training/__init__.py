"""The sampler, the step, the loop and its checkpoints."""
