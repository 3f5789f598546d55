"""The engines by name."""

from collections.abc import Sequence

from mmcontent.utils.registry import Registry
from mmcontent.variants.engines.base import Engine

ENGINES: Registry[Engine] = Registry(
    "engine",
    Engine,
    {
        "compose": "mmcontent.variants.engines.compose.engine:Composer",
        "diffusion": "mmcontent.variants.engines.diffusion.engine:Diffuser",
        "crops": "mmcontent.variants.engines.crops:Cropper",
    },
    extras={"diffusion": "diffusion"},
)

Engines = str | type[Engine] | Sequence[str | type[Engine]]


def engine_names(engines: Engines) -> list[str]:
    """The value of `variants.engine` for names and classes. A class is registered under its import path."""
    names = []
    for engine in engines if isinstance(engines, list | tuple) else [engines]:
        if isinstance(engine, str):
            names.append(engine)
            continue
        kind = engine if isinstance(engine, type) else type(engine)
        names.append(f"{kind.__module__}:{kind.__name__}")
        ENGINES.register(names[-1], engine)  # type: ignore[arg-type]
    return names
