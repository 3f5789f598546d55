# Learn 81 products from one catalogue picture each, with the default settings.
# data/README.md says how to get the data; docs/benchmark.md has the figures.
data: datasets/grocery/catalog.csv
output: runs/grocery
validation:
  queries: datasets/grocery/store_val.csv
  gallery: datasets/grocery/catalog.csv
