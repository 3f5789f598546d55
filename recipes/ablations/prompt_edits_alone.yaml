# all_terms.yaml, with crops in place of variants.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
variants: {engine: crops}
objective: {text_text: 0.1, keep: 0.3}
