# all_terms.yaml, where variants keep their source's caption and there are no other prompts.
variants: {describe: false, prompts: 0}
objective: {text_text: 0.1, keep: 0.3}
