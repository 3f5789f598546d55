# LaCLIP (Fan et al., 2023): FLYP with captions reworded by a language model. A large one rewords better.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
variants: {engine: crops, prompts: 0}
captions: {model: google/flan-t5-base, rewrites: 4}
objective: {positives: caption, image_image: 0, text_text: 0, keep: 0, image_text_temperature: model}
