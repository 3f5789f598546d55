title: VLCS
sets:
  vlcs:
    data: [VLCS, vlcs]
    tasks: [zeroshot, prompts]
    images: 10729
    source: github.com/facebookresearch/DomainBed, whose domainbed/scripts/download.py lays it out as DOMAIN/CLASS/IMAGE
