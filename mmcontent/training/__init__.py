"""The trainer. `step.py` shows one step from a batch to updated weights, and `loop.py` repeats, saves and resumes."""
