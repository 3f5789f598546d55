# SimCLR (Chen et al., 2020): crops of one picture, and no text. Hue is kept, since it may be identity.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
variants: {engine: crops, prompts: 0}
objective: {positives: image, image_text: 0, text_text: 0, keep: 0, temperature: 0.1}
