"""Load an exported network into ONNX Runtime, on the device that it really has."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from cubeloom.errors import MethodError
from cubeloom.threads import thread_count

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@dataclass(frozen=True, eq=False)
class Session:
    """A loaded model, and what its file says that it covers."""

    runtime: Any
    sha256: str
    method: str
    sides: range

    @property
    def provider(self) -> str:
        return str(self.runtime.get_providers()[0])


def open_session(path: Path, device: str) -> Session:
    """Load a model, checking it against the hash on its card if it has one."""
    card = path.with_suffix(".json")
    try:
        content = path.read_bytes()
        sha256 = hashlib.sha256(content).hexdigest()
        if card.exists() and json.loads(card.read_bytes())["sha256"] != sha256:
            raise ValueError(f"its hash is not the one in {card.name}")
        session = _load(content, sha256, device != "cpu", thread_count(), os.getpid())
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        cause = error.strerror if isinstance(error, OSError) else " ".join(str(error).split())[:200]
        raise MethodError(
            f"{path}: cannot load the model ({cause}). "
            "Restore the file, make it again with `cubeloom train`, or use --method tv."
        ) from error
    if device == "cuda" and session.provider != CUDA:
        raise MethodError(
            "CUDA was asked for, but ONNX Runtime cannot use it. "
            "Install onnxruntime-gpu as the README says, or use --device cpu."
        )
    return session


@lru_cache(maxsize=4)
def _load(content: bytes, sha256: str, try_cuda: bool, threads: int, process: int) -> Session:
    """The process is part of the key, since a session's threads do not survive a fork."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Idle workers would spin on the cores that the compiled kernels need next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = [CPU]
    if try_cuda and CUDA in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()
        providers.insert(0, (CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}))
    runtime = onnxruntime.InferenceSession(content, options, providers)
    runtime.disable_fallback()
    about = runtime.get_modelmeta().custom_metadata_map
    if "cubeloom_method" not in about:
        raise ValueError("it was not exported by cubeloom")
    sides = range(int(about["smallest_side"]), int(about["largest_side"]) + 1)
    return Session(runtime, sha256, about["cubeloom_method"], sides)
