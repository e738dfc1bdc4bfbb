"""Which device torch computes on."""

from cubeloom.errors import MethodError, require


def torch_device(asked: str, purpose: str = "The deep prior") -> str:
    """Resolve `auto`, `cpu` or `cuda`, or say what is missing."""
    has_cuda = require("torch", "torch", purpose).cuda.is_available()
    if asked == "cuda" and not has_cuda:
        raise MethodError("CUDA was asked for, but torch finds no GPU. Use --device cpu or auto.")
    return "cuda" if has_cuda and asked != "cpu" else "cpu"
