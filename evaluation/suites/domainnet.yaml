title: DomainNet
sets:
  domainnet:
    data: [domain_net, DomainNet]
    tasks: [zeroshot, prompts]
    images: 586575
    source: github.com/facebookresearch/DomainBed, whose domainbed/scripts/download.py lays it out as DOMAIN/CLASS/IMAGE
