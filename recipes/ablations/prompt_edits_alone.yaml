# all_terms.yaml, with crops in place of variants.
tune: head
tune_text: head
variants: {engine: crops, vocabulary: store, enough_views: 17, prompts: 4}
objective: {text_text: 0.1, keep: 0.3, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0}
whitening: {strength: 0}
