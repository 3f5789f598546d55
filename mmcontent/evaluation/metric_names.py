"""What tables call each key of a result's `metrics`, in the order in which they show them."""

LABELS = {
    "recall@1": "image → image, top-1",
    "recall@5": "image → image, top-5",
    "map": "image → image, mAP",
    "within_class/recall@1": "image → image within class, top-1",
    "within_class/map": "image → image within class, mAP",
    "across_domains/recall@1": "image → image across domains, top-1",
    "across_domains/map": "image → image across domains, mAP",
    "text_acc1": "image → caption, top-1",
    "name_acc1": "image → name, top-1",
    "sentence_acc1": "sentence → image, top-1",
    "composed/acc1": "picture and words → image, top-1",
    "composed/picture_acc1": "picture alone → image, top-1",
    "composed/words_acc1": "words alone → image, top-1",
    "open_set/auroc": "known against unknown, AUROC",
    "open_set/accepted@10%": "known accepted at 10% unknown",
    "open_set/accepted@1%": "known accepted at 1% unknown",
    "acc1": "zero-shot, top-1",
    "acc5": "zero-shot, top-5",
    "mean_per_class_recall": "zero-shot, mean per class",
    "agreement": "agreement with the base",
}
