# The test of a general model, which must be trained on no picture of these sets. Choose settings on general-val.
title: Objects and styles outside the training data
sets:
  signs:
    data: signs/test.csv
    gallery: signs/catalog.csv
    tasks: identity
    source: GTSRB, then run `mmcontent prepare signs`
  grozi:
    data: grozi/test.csv
    gallery: grozi/catalog.csv
    tasks: identity
    source: GroZi-120, then run `mmcontent prepare grozi`
  grocery:
    data: grocery/store_test.csv
    gallery: grocery/catalog.csv
    tasks: identity
    source: github.com/marcusklasson/GroceryStoreDataset, then run `mmcontent prepare grocery`
  belongings:
    data: belongings/test.csv
    gallery: belongings/train.csv
    tasks: identity
    source: MyVLM's data, then run `mmcontent prepare belongings`
  eth80:
    data: eth80/test.csv
    tasks: identity
    source: the ETH-80 archive, then run `mmcontent prepare eth80`
  shape16:
    data: shape16
    tasks: zeroshot
    source: github.com/rgeirhos/texture-vs-shape, then run `mmcontent prepare shape16`
  pacs:
    data: pacs
    tasks: zeroshot
    images: 9991
    source: github.com/facebookresearch/DomainBed, then run `mmcontent prepare pacs`
headline:
  signs, top-1: signs/identity/recall@1
  grozi, top-1: grozi/identity/recall@1
  grocery, top-1: grocery/identity/recall@1
  belongings, top-1: belongings/identity/recall@1
  eth80, mAP: eth80/identity/map
  identity mean:
    - signs/identity/recall@1
    - grozi/identity/recall@1
    - grocery/identity/recall@1
    - belongings/identity/recall@1
    - eth80/identity/map
  shape16, zero-shot: shape16/zeroshot/acc1
  pacs, zero-shot: pacs/zeroshot/acc1
  signs, zero-shot by caption: signs/identity/text_acc1
  grozi, zero-shot by caption: grozi/identity/text_acc1
  zero-shot mean: [shape16/zeroshot/acc1, pacs/zeroshot/acc1, signs/identity/text_acc1, grozi/identity/text_acc1]
