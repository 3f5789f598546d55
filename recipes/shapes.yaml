# Teach shape over texture: emoji as silhouettes, as outlines and under other things' textures.
# docs/studies.md has the figures, and says how to make the data.
format: 1 # so its other settings are that format's defaults, which never change
tune: head
data: datasets/shapes/train.csv
output: runs/shapes
variants: {vocabulary: data/shape_edits.yaml, per_image: 8, describe: false, prompts: 0}
gate: {enabled: false} # it would reject every edit that takes the surface away
objective: {keep: 0.3}
train: {text_lr: 0, interpolate: 0.8}
validation: {zeroshot: datasets/shapes/val_photos.csv}
