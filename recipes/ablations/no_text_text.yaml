# all_terms.yaml without one term.
objective: {text_text: 0, keep: 0.3}
