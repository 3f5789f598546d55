# SimCLR (Chen et al., 2020): crops of one picture, and no text. Hue is kept, since it may be identity.
tune: head
tune_text: head
variants: {engine: crops, enough_views: 17, prompts: 0}
objective: {positives: image, image_text: 0, temperature: 0.1, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0}
whitening: {strength: 0}
