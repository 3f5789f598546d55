"""The loss of the style heads. An embedding here is the content space, then each style space, all of unit length."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from mmcontent.config.sections.objective import Style
from mmcontent.losses.contrastive import AlignmentLoss, ContrastiveLoss, UniformityLoss
from mmcontent.losses.gather import Embeddings
from mmcontent.losses.relations import relate_by_style

TEMPERATURE = 0.1


class StyleLoss(nn.Module):
    """In a property's space, views are positives if their edits share its value, whatever object they show.

    The form `looc` (Xiao et al., 2020) is InfoNCE in each space. The form `eastwood` (Eastwood et al., 2023) only
    pulls pairs together in each space, and pushes instances apart in all spaces at once.

    Args:
        settings: The recipe's `style` section.
    """

    def __init__(self, settings: Style) -> None:
        super().__init__()
        self.settings = settings
        self.width = len(settings.properties) * settings.size
        log_scale = -math.log(TEMPERATURE)
        form = ContrastiveLoss if settings.form == "looc" else AlignmentLoss
        relations = [partial(relate_by_style, index) for index in range(len(settings.properties))]
        self.terms = nn.ModuleList(form(log_scale, relation=relation) for relation in relations)
        self.of_content = AlignmentLoss(log_scale)
        self.of_all = UniformityLoss(log_scale)

    def content(self, embeddings: Tensor) -> Tensor:
        """The content space of [batch, all spaces]."""
        return embeddings[:, : -self.width]

    def forward(self, images: Embeddings, texts: Embeddings, all_images: Embeddings, all_texts: Embeddings) -> Tensor:
        """This process's part of the loss, from its own views and those of all processes."""
        rows = self._spaces(images, texts)
        columns = self._spaces(all_images, all_texts)
        losses = [term(mine, everyone) for term, mine, everyone in zip(self.terms, rows, columns, strict=True)]
        if self.settings.form == "looc":
            return torch.stack(losses).mean()
        content = [Embeddings(self.content(embeddings), identities) for embeddings, identities in (images, all_images)]
        losses.append(self.of_content(*content))
        length = math.sqrt(len(losses))
        joint = [Embeddings(embeddings / length, identities) for embeddings, identities in (images, all_images)]
        return torch.stack(losses).mean() + self.of_all(*joint)

    def _spaces(self, images: Embeddings, texts: Embeddings) -> list[Embeddings]:
        """Images and texts as one batch, so that words find their place among the pictures."""
        embeddings = torch.cat([images.embeddings, texts.embeddings])[:, -self.width :]
        identities = images.identities.joined(texts.identities)
        return [Embeddings(space, identities) for space in embeddings.split(self.settings.size, dim=1)]
