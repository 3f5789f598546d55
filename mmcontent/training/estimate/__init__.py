"""What a run will need of time, disk and memory, from a short measurement on this machine."""
