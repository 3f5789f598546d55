# For more time or a GPU: SigLIP 2, three times the variants, and a longer schedule.
#   mmcontent train recipes/best.yaml data=catalog.csv
model: google/siglip2-base-patch16-224
output: runs/best
variants:
  enough_views: 49
train:
  steps: 1500
