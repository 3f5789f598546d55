# The default settings, with all views of a class as positives.
objective: {positives: class}
