"""The term that keeps what a sentence says of the setting."""

import math

from torch import Tensor

from mmcontent.config.sections.objective import Objective
from mmcontent.losses.contrastive import DecoupledLoss
from mmcontent.losses.gather import world_size
from mmcontent.losses.relations import relate_by_setting
from mmcontent.losses.terms import LossInputs, LossTerm


class SettingTerm(LossTerm):
    """Among the views of one instance, a text prefers the images that show the setting it names, and the reverse.

    The image-text term puts all of them above other instances, so the two give a ranking in three levels, as in
    RINCE (Hoffmann et al., 2022).
    """

    def __init__(self, settings: Objective) -> None:
        super().__init__(settings)
        self.loss = DecoupledLoss(-math.log(settings.setting_temperature), relation=relate_by_setting)

    def forward(self, inputs: LossInputs) -> Tensor:
        of_texts = self.loss(inputs.texts, inputs.all_images)
        of_images = self.loss(inputs.images, inputs.all_texts)
        return (of_texts + of_images) / 2 * world_size()
