# StableRep+ (Tian et al., 2023): pictures generated from one caption. It needs a GPU and the diffusion extra.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
variants: {engine: diffusion, prompts: 0}
diffusion: {modes: caption, guidance: 2}
gate: {enabled: false}
objective: {positives: caption, text_text: 0, keep: 0, temperature: 0.1}
