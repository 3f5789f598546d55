"""The trainer, its gradient cache, checkpoints and callbacks."""
