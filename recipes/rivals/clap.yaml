# CLAP (Cai et al., 2024): an adapter trained on prompts alone, then applied to both towers.
# Unlike the paper, prompts and bare captions meet in one term, and no noise tokens are added.
tune: clap
variants: {engine: crops, vocabulary: data/clap_edits.yaml, enough_views: 17, prompts: 8}
objective: {positives: caption, image_image: 0, image_text: 0, text_text: 1, temperature: 0.5, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0, interpolate: 0.1}
whitening: {strength: 0}
