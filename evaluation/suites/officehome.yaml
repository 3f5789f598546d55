title: OfficeHome
sets:
  officehome:
    data: [office_home, OfficeHome, OfficeHomeDataset_10072016]
    tasks: [zeroshot, prompts]
    images: 15588
    source: github.com/facebookresearch/DomainBed, whose domainbed/scripts/download.py lays it out as DOMAIN/CLASS/IMAGE
