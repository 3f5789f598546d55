import cv2
import numpy as np

from mmcontent.variants.lookalikes import polar_map, turned_lookalikes


def disc(colour, degrees=None):
    """A round sign as premultiplied RGBA, with an arrow if `degrees` is given."""
    sign = cv2.circle(np.zeros((101, 101, 4), np.float32), (50, 50), 50, (*colour, 1), cv2.FILLED)
    if degrees is not None:
        reach = np.round(36 * np.array([np.sin(np.radians(degrees)), -np.cos(np.radians(degrees))])).astype(int)
        cv2.arrowedLine(sign, (50 - reach).tolist(), (50 + reach).tolist(), (1, 1, 1, 1), 11, tipLength=0.35)
    return polar_map(sign)


def test_arrows_are_found_and_round_or_differently_coloured_things_are_not():
    blue = (0, 0.2, 0.8)
    maps = {
        "ahead": disc(blue, 0),
        "keep left": disc(blue, 225),
        "red arrow": disc((0.9, 0, 0), 90),
        "orange": disc((1, 0.6, 0)),
        "mandarin": disc((1, 0.55, 0)),
    }
    assert turned_lookalikes(list(maps.values()), list(maps)) == {"ahead", "keep left"}


def test_turned_views_of_one_instance_and_upright_twins_protect_nothing():
    blue = (0, 0.2, 0.8)
    assert turned_lookalikes([disc(blue, 0), disc(blue, 90)], ["a", "a"]) == set()
    assert turned_lookalikes([disc(blue, 0), disc(blue, 3)], ["a", "b"]) == set()
    assert turned_lookalikes([disc(blue, 0)], ["a"]) == set()
