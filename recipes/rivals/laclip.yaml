# LaCLIP (Fan et al., 2023): FLYP with captions reworded by a language model. A large one rewords better.
tune: head
tune_text: head
variants: {engine: crops, enough_views: 17, prompts: 0}
captions: {model: google/flan-t5-base, rewrites: 4}
objective: {positives: caption, image_image: 0, image_text_temperature: model, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0}
whitening: {strength: 0}
