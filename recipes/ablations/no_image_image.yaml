# all_terms.yaml without one term.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
objective: {image_image: 0, text_text: 0.1, keep: 0.3}
