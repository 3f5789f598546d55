# all_terms.yaml without one term.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
objective: {text_text: 0, keep: 0.3}
