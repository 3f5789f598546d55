# Conceptual Captions 3M as WebDataset shards: free captions, and no ids, classes or masks.
# Each sample is its own instance. Samples that hold variants and samples that do not mix freely.
# Sized for 8 GPUs; data/README.md says where the shards come from.
model: google/siglip-base-patch16-224
data: datasets/cc3m/cc3m-train-{0000..0575}.tar
output: runs/cc3m
stream: true
tune: full
variants:
  prompts: 0 # a free caption may already name a setting, which added style words would contradict
train:
  steps: 3000
  batch_size: 4096
  micro_batch: 128
  precision: bf16
  augment: true # a sample with one image gives two crops
  interpolate: 0.5
