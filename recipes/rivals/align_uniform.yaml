# Alignment plus uniformity (Wang and Isola, 2020) on crops of one picture, and no text.
variants: {engine: crops, prompts: 0}
objective: {positives: image, form: align_uniform, image_text: 0, text_text: 0, keep: 0}
