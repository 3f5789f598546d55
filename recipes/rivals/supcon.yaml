# SupCon (Khosla et al., 2020): crops of all pictures of a class, and no text.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
variants: {engine: crops, prompts: 0}
objective: {positives: class, image_text: 0, text_text: 0, keep: 0, temperature: 0.1}
