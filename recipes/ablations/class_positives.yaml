# all_terms.yaml, with all views of a class as positives.
objective: {positives: class, text_text: 0.1, keep: 0.3}
