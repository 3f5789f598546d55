# CLAP (Cai et al., 2024): an adapter trained on prompts alone, then applied to both towers.
# Unlike the paper, prompts and bare captions meet in one term, and no noise tokens are added.
format: 1 # so its other settings are that format's defaults, which never change
tune: clap
variants: {engine: crops, prompts: 8, vocabulary: data/clap_edits.yaml}
objective: {positives: caption, image_image: 0, image_text: 0, text_text: 1, keep: 0, temperature: 0.5}
train: {interpolate: 0.1}
