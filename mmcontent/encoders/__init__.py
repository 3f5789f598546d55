"""Pretrained models as two towers, each cut into frozen stages, whose output is cached, and trained ones.

From a picture to its embedding: `model.Model` asks `cache.Activations` for the frozen stages' output, which decodes the
picture with `inputs` on a miss, and `tower.Tower` runs the rest.

From a name to a model: `loading` opens runs, `families` picks `hf`, `dino` or `openclip`, and `hub` gets the files.
"""
