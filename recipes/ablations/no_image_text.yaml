# The default settings without one term of the loss.
objective: {image_text: 0}
