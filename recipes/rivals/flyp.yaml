# FLYP (Goyal et al., 2023): an image and its caption, as in pretraining.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
variants: {engine: crops, prompts: 0}
objective: {positives: caption, image_image: 0, text_text: 0, keep: 0, image_text_temperature: model}
