# all_terms.yaml without one term.
objective: {image_image: 0, text_text: 0.1, keep: 0.3}
