# Alignment plus uniformity (Wang and Isola, 2020) on crops of one picture, and no text.
tune: head
tune_text: head
variants: {engine: crops, enough_views: 17, prompts: 0}
objective: {positives: image, form: align_uniform, image_text: 0, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0}
whitening: {strength: 0}
