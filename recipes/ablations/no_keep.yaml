# The default settings without one term of the loss.
objective: {keep: 0}
