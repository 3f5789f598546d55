# An experiment in raising zero-shot accuracy: captioned objects under general edits of setting, camera and medium.
# On the emoji named here it raises none. docs/zeroshot.md has the figures, and says how to make the data.
data: datasets/shapes/objects.csv
output: runs/robust
variants:
  per_image: 6
  describe: false
objective:
  image_image: 0 # classification asks only that images meet their texts
train:
  lr: 2e-4
  steps: 250
  interpolate: 0.6
gate:
  enabled: false # the masks are exact
whitening:
  strength: 0 # it serves search by picture alone
