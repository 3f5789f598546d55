import pytest
import torch

import mmcontent
from mmcontent import UserError
from mmcontent.config.run import Run
from mmcontent.encoders.loading import load_base, load_encoder
from support.helpers import weights


@pytest.mark.parametrize("kind", ["tiny:siglip", "vit", "timm"])
@pytest.mark.parametrize("towers", [["image", "text"], ["text"]])
def test_every_adapter_moves_and_alpha_scales_its_change(models, quick, tmp_path, kind, towers):
    mmcontent.train(
        quick | {"train.steps": 2, "train.weight_decay": 0, "lora.towers": towers}, model=models(kind), tune="lora"
    )
    run = Run(tmp_path / "run")
    start, trained = load_base(run.recipe(), run)[0].trained_parameters(), weights(run.folder)
    adapters = [name for name in trained if "lora_" in name]
    assert len(adapters) >= 16 * len(towers) and all(not torch.equal(trained[name], start[name]) for name in adapters)
    assert any(name.startswith("vis") for name in adapters) == ("image" in towers)

    def change(alpha):
        mmcontent.train(output=run.folder, train={"interpolate": alpha})
        merged = load_encoder(mmcontent.export_model(run.folder, tmp_path / "out")).library_model.state_dict()
        return {
            name: merged[name] - value for name, value in load_encoder(models(kind)).library_model.state_dict().items()
        }

    torch.testing.assert_close(change(0.5), {name: value / 2 for name, value in change(1).items()}, atol=1e-6, rtol=0)


def test_an_adapter_target_that_matches_nothing_is_an_error(models, quick):
    with pytest.raises(UserError, match=r"'query'.*q_proj"):
        mmcontent.train(quick, tune="lora", lora={"targets": ["q_proj", "query"]})
    with pytest.raises(UserError, match="no linear layer to adapt in the image tower"):
        mmcontent.train(quick, tune="lora", lora={"targets": []}, model=models("resnet"))
