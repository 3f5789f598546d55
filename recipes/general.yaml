# A general model, from a large set of captioned objects. docs/general.md has the data, the commands and the results.
#   mmcontent train recipes/general.yaml data=objects.csv variants.backgrounds=places
output: runs/general
variants:
  vocabulary: data/objects_edits.yaml
  per_image: 2
  describe: false
gate:
  enabled: false # compose pastes the object's own pixels, and a few bad masks do no harm among thousands
whitening:
  strength: 0
