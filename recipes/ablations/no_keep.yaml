# all_terms.yaml without one term.
objective: {text_text: 0.1, keep: 0}
