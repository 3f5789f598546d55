# Alignment plus uniformity (Wang and Isola, 2020) on crops of one picture, and no text.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
variants: {engine: crops, prompts: 0}
objective: {positives: image, form: align_uniform, image_text: 0, text_text: 0, keep: 0}
