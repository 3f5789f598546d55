# Instance positives, on the same budget as the baselines beside it: the heads alone, and 16 variants of store scenes.
tune: head
tune_text: head
variants: {vocabulary: store, enough_views: 17, prompts: 4}
objective: {positives: instance, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0}
whitening: {strength: 0}
