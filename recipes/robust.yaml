# Raise zero-shot accuracy on other data: captioned objects under general edits of setting, camera and medium.
# docs/zeroshot.md has the figures, and says how to make the data.
data: datasets/shapes/objects.csv
output: runs/robust
variants:
  per_image: 6
  describe: false
gate:
  enabled: false # the masks are exact
whitening:
  strength: 0 # it serves search by picture alone
