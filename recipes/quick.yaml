# A first look: half the variants, no caption of their own for them, and a short schedule.
#   mmcontent train recipes/quick.yaml data=catalog.csv
output: runs/quick
variants:
  enough_views: 9
  describe: false
train:
  lr: 5e-4
