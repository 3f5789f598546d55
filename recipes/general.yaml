# A general model, from a large set of objects. docs/general.md has the data, the results and the reason for each setting.
#   mmcontent train recipes/general.yaml data=datasets/objects/train.csv variants.backgrounds=datasets/places
output: runs/general
variants:
  vocabulary: data/objects_edits.yaml
  per_image: 2
  describe: false
masks:
  auto: false # objects on a plain backdrop need no model, which takes seconds for each picture on a CPU
gate:
  enabled: false # compose pastes the object's own pixels, and a few bad masks do no harm among thousands
objective:
  image_text: 0
  distill: 2
train:
  steps: 400
  interpolate: 1
whitening:
  strength: 0
