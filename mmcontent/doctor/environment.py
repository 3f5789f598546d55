"""What a bug report needs to know of the machine. It holds no secret."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import psutil
import torch

from mmcontent.utils.cache import cache_home
from mmcontent.utils.devices import best_device, choose_precision

LIBRARIES = ("torch", "torchvision", "transformers", "accelerate", "huggingface_hub", "datasets", "numpy", "pillow")
VARIABLES = re.compile(
    r"MMCONTENT_(CACHE_GB|ALLOW_PICKLE)|ACCELERATE_(USE_\w+|MIXED_PRECISION)|(CUDA|HIP)_VISIBLE_DEVICES|OMP_NUM_THREADS"
    r"|(NCCL|GLOO)_SOCKET_IFNAME|NCCL_(P2P|IB)_DISABLE|NVIDIA_TF32_OVERRIDE|PYTORCH_(CUDA_)?ALLOC_CONF|HF_HUB_OFFLINE"
    r"|FSDP_(RESHARD_AFTER_FORWARD|CPU_RAM_EFFICIENT_LOADING)|(LOCAL_)?WORLD_SIZE"
)
EXTRAS = {  # the package that each installs, and a module whose import shows that it works
    "diffusion": ("diffusers", "diffusers.pipelines.auto_pipeline"),
    "lora": ("peft", "peft"),
    "onnx": ("onnxruntime", "onnxruntime"),
    "openclip": ("open_clip_torch", "open_clip"),
}


def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def describe_machine() -> dict[str, str]:
    """Lines for a bug report, by their headings."""
    capability = torch.backends.cpu.get_cpu_capability()
    variables = [f"{name}={value}" for name, value in sorted(os.environ.items()) if VARIABLES.fullmatch(name)]
    return {
        "mmcontent": version("mmcontent") or "not installed",
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "Processor": f"{_processor_name()}, {capability}, {os.cpu_count()} cores, {torch.get_num_threads()} threads",
        "Memory": f"{psutil.virtual_memory().total / 1e9:.1f} GB",
        "Accelerators": "; ".join(_accelerators()) or "none that torch can use",
        "Default precision": choose_precision(best_device()),
        "Libraries": ", ".join(f"{name} {version(name) or 'missing'}" for name in LIBRARIES),
        "Cache": without_home(str(cache_home())),
        "Variables": " ".join(variables) or "none set",
    }


def without_home(text: str) -> str:
    """With `~` for the user's folder, since a report gets pasted in public."""
    home = Path("~").expanduser()
    return text.replace(f"{home}{os.sep}", f"~{os.sep}") if home.name else text


def _processor_name() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.processor() or platform.machine())


def _accelerators() -> list[str]:
    if torch.cuda.is_available():
        devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        return [f"{gpu.name}, {gpu.total_memory / 1e9:.0f} GB, compute {gpu.major}.{gpu.minor}" for gpu in devices]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return [f"{torch.accelerator.device_count()} of type {accelerator.type}"] if accelerator else []
