title: TerraIncognita
sets:
  terraincognita:
    data: [terra_incognita, TerraIncognita]
    tasks: [zeroshot, prompts, probe, geometry]
    source: github.com/facebookresearch/DomainBed, whose domainbed/scripts/download.py lays it out as DOMAIN/CLASS/IMAGE
