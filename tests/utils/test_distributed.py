import pytest

from mmcontent import UserError
from mmcontent.utils import distributed


def test_processes_that_cannot_connect_are_told_which_variable_names_the_interface(monkeypatch):
    def refuse(**_):
        raise RuntimeError("Gloo connectFullMesh failed\nat frame 1")

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr("accelerate.PartialState", refuse)
    message = r"connectFullMesh failed\. Between machines.*GLOO_SOCKET_IFNAME"
    with pytest.raises(UserError, match=message), distributed.init_distributed():
        pass
