# Published figures are from open_clip's result tables.
title: ImageNet and its shifts
sets:
  imagenet:
    data: [imagenet/val, wds_imagenet1k]
    labels: imagenet
    tasks: zeroshot
    templates: imagenet
    images: 50000
    source: image-net.org, with the validation images in a folder for each WordNet id; or pass --set imagenet=hf:clip-benchmark/wds_imagenet1k
    published: {google/siglip-base-patch16-224: 76.04, openai/clip-vit-base-patch16: 68.34, "open_clip:ViT-B-16:openai": 68.34}
  imagenet-v2:
    data: [imagenetv2-matched-frequency-format-val, wds_imagenetv2]
    labels: imagenet
    tasks: zeroshot
    templates: imagenet
    images: 10000
    source: github.com/modestyachts/ImageNetV2; or pass --set imagenet-v2=hf:clip-benchmark/wds_imagenetv2
    published: {google/siglip-base-patch16-224: 68.93, openai/clip-vit-base-patch16: 61.88, "open_clip:ViT-B-16:openai": 61.88}
  imagenet-r:
    data: [imagenet-r, wds_imagenet-r]
    labels: imagenet-r
    tasks: zeroshot
    templates: imagenet
    images: 30000
    source: github.com/hendrycks/imagenet-r; or pass --set imagenet-r=hf:clip-benchmark/wds_imagenet-r
    published: {google/siglip-base-patch16-224: 90.3, openai/clip-vit-base-patch16: 77.7, "open_clip:ViT-B-16:openai": 77.7}
  imagenet-a:
    data: [imagenet-a, wds_imagenet-a]
    labels: imagenet-a
    tasks: zeroshot
    templates: imagenet
    images: 7500
    source: github.com/hendrycks/natural-adv-examples; or pass --set imagenet-a=hf:clip-benchmark/wds_imagenet-a
    published: {google/siglip-base-patch16-224: 45.41, openai/clip-vit-base-patch16: 49.95, "open_clip:ViT-B-16:openai": 49.95}
  imagenet-sketch:
    data: [imagenet-sketch, sketch, wds_imagenet_sketch]
    labels: imagenet
    tasks: zeroshot
    templates: imagenet
    images: 50889
    source: github.com/HaohanWang/ImageNet-Sketch; or pass --set imagenet-sketch=hf:clip-benchmark/wds_imagenet_sketch
    published: {google/siglip-base-patch16-224: 67.92, openai/clip-vit-base-patch16: 48.24, "open_clip:ViT-B-16:openai": 48.24}
  objectnet:
    data: [objectnet-1.0, objectnet, wds_objectnet]
    labels: objectnet
    tasks: zeroshot
    templates: imagenet
    images: 18574
    source: objectnet.dev, with its mappings folder; or pass --set objectnet=hf:clip-benchmark/wds_objectnet
    published: {google/siglip-base-patch16-224: 55.09, openai/clip-vit-base-patch16: 55.31, "open_clip:ViT-B-16:openai": 55.31}
