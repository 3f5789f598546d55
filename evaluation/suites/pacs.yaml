title: PACS
sets:
  pacs:
    data: [PACS, pacs]
    tasks: [zeroshot, prompts]
    images: 9991
    source: github.com/facebookresearch/DomainBed, whose domainbed/scripts/download.py lays it out as DOMAIN/CLASS/IMAGE
