# all_terms.yaml, where variants keep their source's caption and there are no other prompts.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
variants: {describe: false, prompts: 0}
objective: {text_text: 0.1, keep: 0.3}
