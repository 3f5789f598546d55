# all_terms.yaml, with crops in place of variants.
variants: {engine: crops}
objective: {text_text: 0.1, keep: 0.3}
