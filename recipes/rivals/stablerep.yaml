# StableRep+ (Tian et al., 2023): pictures generated from one caption. It needs a GPU and the diffusion extra.
tune: head
tune_text: head
variants: {engine: diffusion, vocabulary: store, enough_views: 17, prompts: 0}
diffusion: {modes: caption, guidance: 2}
gate: {enabled: false}
objective: {positives: caption, temperature: 0.1, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0}
whitening: {strength: 0}
