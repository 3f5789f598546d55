# all_terms.yaml, with all views of a class as positives.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
objective: {positives: class, text_text: 0.1, keep: 0.3}
