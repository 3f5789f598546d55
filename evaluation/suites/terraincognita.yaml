title: TerraIncognita
sets:
  terraincognita:
    data: [terra_incognita, TerraIncognita]
    tasks: [zeroshot, prompts]
    source: github.com/facebookresearch/DomainBed, whose domainbed/scripts/download.py lays it out as DOMAIN/CLASS/IMAGE
