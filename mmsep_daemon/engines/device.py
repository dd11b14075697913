"""Which processor the models run on, and in what precision."""

import gc

import psutil
import torch

from mmsep_protocol.errors import Code, MmsepError


def choose_device() -> torch.device:
    """CUDA where there is one, else Apple's MPS, else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def all_devices() -> tuple[str, ...]:
    """Every device of the kind that `choose_device` picks."""
    kind = choose_device().type
    return (
        tuple(f"cuda:{n}" for n in range(torch.cuda.device_count())) if kind == "cuda" else (kind,)
    )


def open_device(name: str) -> torch.device:
    """Also makes it this process's own, for the calls of torch that name no device."""
    present = dict.fromkeys((*all_devices(), "cpu"))
    name = "cuda:0" if name == "cuda" else name
    if name not in present:
        raise MmsepError(
            Code.WORKER_DIED,
            f"There is no device {name}. Set MMSEP_DEVICES to some of {','.join(present)}, "
            'or unset it. Then run "mmsep stop", and try again.',
        )
    device = torch.device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def is_usable(device: torch.device) -> bool:
    """After a device-side assert or a failed launch, every CUDA call of the process fails."""
    try:
        return bool(torch.ones(1, device=device).item())
    except RuntimeError as error:
        return is_out_of_memory(error)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware itself computes in bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def working_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    return int(psutil.virtual_memory().available)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an exception of its own."""
    words = ("out of memory", "can't allocate memory", "not enough memory", "alloc_failed")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        word in str(error).lower() for word in words
    )


def release(device: torch.device) -> None:
    """Hands the memory of tensors that nothing refers to back to the device."""
    gc.collect()
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()
