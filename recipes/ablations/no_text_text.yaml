# The default settings without one term of the loss.
objective: {text_text: 0}
