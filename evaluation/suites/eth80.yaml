title: Unseen objects of ETH-80, and zero-shot skill
sets:
  eth80:
    data: eth80/test.csv
    tasks: identity
    source: the ETH-80 archive, laid out as data/README.md says
  pacs:
    data: [PACS, pacs]
    tasks: [zeroshot, prompts]
    images: 9991
    source: github.com/facebookresearch/DomainBed
  shape16:
    data: shape16
    tasks: [zeroshot]
    source: github.com/rgeirhos/texture-vs-shape, laid out as data/README.md says
