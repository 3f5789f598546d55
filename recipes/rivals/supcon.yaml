# SupCon (Khosla et al., 2020): crops of all pictures of a class, and no text.
variants: {engine: crops, prompts: 0}
objective: {positives: class, image_text: 0, text_text: 0, keep: 0, temperature: 0.1}
