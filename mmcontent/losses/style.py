"""The loss of the style heads. An embedding here is the content space, then each style space, all of unit length."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from mmcontent.config.sections.objective import Style
from mmcontent.losses.contrastive import AlignmentLoss, ContrastiveLoss, UniformityLoss
from mmcontent.losses.gather import Views
from mmcontent.losses.relations import Identities, relate_by_style


class StyleLoss(nn.Module):
    """In a property's space, views are positives if their edits share its value, whatever object they show."""

    def __init__(self, settings: Style) -> None:
        super().__init__()
        self.settings, self.count = settings, len(settings.properties)
        scale = -math.log(settings.temperature)
        term = ContrastiveLoss if settings.form == "looc" else AlignmentLoss
        self.terms = nn.ModuleList(term(scale, relation=partial(relate_by_style, at)) for at in range(self.count))
        self.of_content, self.of_all = AlignmentLoss(scale), UniformityLoss(scale)

    def content(self, embeddings: Tensor) -> Tensor:
        return embeddings[:, : -self.count * self.settings.size]

    def forward(self, images: Views, texts: Views, all_images: Views, all_texts: Views) -> Tensor:
        rows, columns = self._spaces(images, texts), self._spaces(all_images, all_texts)
        losses = [term(*pair) for term, *pair in zip(self.terms, rows, columns, strict=True)]
        if self.settings.form == "looc":
            return torch.stack(losses).mean()
        # Eastwood et al. only pull pairs together in each space. What pushes apart acts on all spaces at once.
        both = images, all_images
        losses.append(self.of_content(*(Views(self.content(points), ids) for points, ids in both)))
        joint = (Views(points / math.sqrt(len(losses)), ids) for points, ids in both)
        return torch.stack(losses).mean() + self.of_all(*joint)

    def _spaces(self, images: Views, texts: Views) -> list[Views]:
        """Images and texts as one batch, so that words find their place among the pictures."""
        points = torch.cat([images.embeddings, texts.embeddings])[:, -self.count * self.settings.size :]
        identities = Identities.mixed(images.identities, texts.identities)
        return [Views(space, identities) for space in points.split(self.settings.size, dim=1)]
