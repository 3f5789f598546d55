# The validation twin of general.yaml, for choosing settings. It shares no query with it.
title: Objects and styles outside the training data (validation)
sets:
  signs:
    data: signs/val.csv
    gallery: signs/catalog.csv
    tasks: identity
    source: GTSRB, then run `mmcontent prepare signs`
  grozi:
    data: grozi/val.csv
    gallery: grozi/catalog.csv
    tasks: identity
    source: GroZi-120, then run `mmcontent prepare grozi`
  grocery:
    data: grocery/store_val.csv
    gallery: grocery/catalog.csv
    tasks: identity
    source: github.com/marcusklasson/GroceryStoreDataset, then run `mmcontent prepare grocery`
  belongings:
    data: belongings/val.csv
    gallery: belongings/train.csv
    tasks: identity
    source: MyVLM's data, then run `mmcontent prepare belongings`
  eth80:
    data: eth80/train.csv  # other objects than those of test.csv. A general model trains on neither.
    tasks: identity
    source: the ETH-80 archive, then run `mmcontent prepare eth80`
  art:
    data: art
    tasks: zeroshot
    source: github.com/BathVisArtData/PhotoArt50, then run `mmcontent prepare art`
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
  art, zero-shot: art/zeroshot/acc1
  signs, zero-shot by caption: signs/identity/text_acc1
  grozi, zero-shot by caption: grozi/identity/text_acc1
  zero-shot mean: [art/zeroshot/acc1, signs/identity/text_acc1, grozi/identity/text_acc1]
