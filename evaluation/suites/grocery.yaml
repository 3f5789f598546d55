title: Grocery products in stores, and zero-shot skill
sets:
  store:
    data: grocery/store_test.csv
    gallery: grocery/catalog.csv
    tasks: identity
    source: github.com/marcusklasson/GroceryStoreDataset, then run `mmcontent prepare grocery`
  pacs:
    data: [PACS, pacs]
    tasks: [zeroshot, prompts]
    images: 9991
    source: github.com/facebookresearch/DomainBed
  shape16:
    data: shape16
    tasks: [zeroshot]
    source: github.com/rgeirhos/texture-vs-shape, laid out as data/README.md says
