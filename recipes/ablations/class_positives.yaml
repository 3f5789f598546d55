# all_terms.yaml, with all views of a class as positives.
tune: head
tune_text: head
variants: {vocabulary: store, enough_views: 17, prompts: 4}
objective: {positives: class, text_text: 0.1, keep: 0.3, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0}
whitening: {strength: 0}
