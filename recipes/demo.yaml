# Real SigLIP on rendered objects, scored on other instances in settings that training never shows.
# It is sized for a laptop's CPU: 240 images pass through the model, once.
model: google/siglip-base-patch16-224
data: world:train
output: runs/demo
export: true
variants:
  per_image: 4
  prompts: 1
train:
  steps: 60
validation:
  queries: world:queries:18
  gallery: world:gallery:18
  zeroshot: world:queries:18
