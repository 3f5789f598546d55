# The demo's job, offline and in about a minute. The model starts from random weights, so all of it trains.
model: tiny:siglip
data: world:train:120
output: runs/tiny
tune: full
export: true
variants:
  per_image: 8
  size: 64
  vocabulary: data/tiny_edits.yaml
  prompts: 0
gate:
  enabled: false # its model would be a download
objective:
  temperature: 0.1
  image_text_temperature: 0.1
train:
  steps: 150
  lr: 2e-3
  batch_size: 48
  micro_batch: 48
  interpolate: 1
validation:
  queries: world:queries
  gallery: world:gallery
  zeroshot: world:gallery:96
