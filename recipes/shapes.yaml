# Teach shape over texture: emoji as silhouettes, as outlines and under other things' textures.
# docs/studies.md has the figures, and says how to make the data.
tune: head
tune_text: frozen
data: datasets/shapes/train.csv
output: runs/shapes
variants: {vocabulary: data/shape_edits.yaml, per_image: 8, describe: false, prompts: 0}
gate: {enabled: false} # it would reject every edit that takes the surface away
objective: {keep: 0.3, setting: 0, freeze_class_names: false}
train: {lr: 5e-4, batch_size: 192, patch_dropout: 0, interpolate: 0.8}
whitening: {strength: 0}
validation: {zeroshot: datasets/shapes/val_photos.csv}
