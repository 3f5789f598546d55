# What the other ablations start from: the default settings, plus the two terms that are off by default.
objective: {text_text: 0.1, keep: 0.3}
