# Real SigLIP on rendered objects, scored on other instances in settings that training never shows.
# It is sized for a laptop's CPU: about 300 images pass through the model, once.
model: google/siglip-base-patch16-224
data: world:train
output: runs/demo
export: true
variants:
  per_image: 5
  prompts: 1
validation:
  queries: world:queries
  gallery: world:gallery
  zeroshot: world:queries
