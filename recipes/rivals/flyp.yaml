# FLYP (Goyal et al., 2023): an image and its caption, as in pretraining.
tune: head
tune_text: head
variants: {engine: crops, enough_views: 17, prompts: 0}
objective: {positives: caption, image_image: 0, image_text_temperature: model, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0}
whitening: {strength: 0}
