"""Which devices the models get, and why not better ones."""

import os
import subprocess

import torch

from mmsep_daemon.engines.device import all_devices, open_device, working_dtype
from mmsep_protocol.findings import Finding, Level
from mmsep_protocol.settings import Settings

SMI_WAIT_S = 20
GET_TORCH = "Install the torch and torchvision that pytorch.org gives for your driver"


def devices() -> list[torch.device]:
    """Those that the daemon would use. Raises an `MmsepError` if its settings are wrong."""
    named = Settings.read().devices
    return [open_device(name.strip()) for name in (named.split(",") if named else all_devices())]


def check(device: torch.device) -> Finding:
    level: Level = "ok"
    if Settings.read().devices:
        why = "MMSEP_DEVICES names it."
    elif device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        why = f"CUDA shows {card.name}, with {card.total_memory >> 30} GiB."
    elif device.type == "mps":
        why = "There is no CUDA, and Apple's GPU is available."
    else:
        level, why = _why_the_cpu()
    dtype = str(working_dtype(device)).removeprefix("torch.")
    return Finding("device", level, f"{device}, in {dtype}, with torch {torch.__version__}. {why}")


def _why_the_cpu() -> tuple[Level, str]:
    try:
        command = "nvidia-smi", "--query-gpu=name", "--format=csv,noheader"
        smi = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=SMI_WAIT_S
        )
    except subprocess.TimeoutExpired:
        return "warning", "NVIDIA's driver does not answer. Restart the machine."
    except OSError:
        if torch.backends.mps.is_built():
            return "warning", "torch cannot reach Apple's GPU. Update macOS."
        return "ok", "There is no NVIDIA driver, and no Apple GPU."
    said = (smi.stdout + smi.stderr).strip().partition("\n")[0]
    if smi.returncode:
        return "warning", f"NVIDIA's driver shows no card ({said}). Reinstall it, if there is one."
    if torch.version.cuda is None:
        why, cure = "this torch is built without CUDA", GET_TORCH
    elif (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        why, cure = f'CUDA_VISIBLE_DEVICES is "{visible}"', "Unset it"
    else:
        why = f"its driver cannot run this torch's CUDA {torch.version.cuda}"
        cure = f"{GET_TORCH}, or update the driver"
    return "warning", f'{said} is unused, since {why}. {cure}, and run "mmsep stop".'
