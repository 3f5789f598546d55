"""Fine-tune CLIP and SigLIP to recognise one particular object in any setting."""

import lazy_loader

__version__ = "0.2.0"

# `__init__.pyi` lists the public names. Each is imported on first use, so that `--help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["__version__"]
