# What the other ablations start from: rivals/instance.yaml, with the text-text and keep terms as well.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
objective: {text_text: 0.1, keep: 0.3}
