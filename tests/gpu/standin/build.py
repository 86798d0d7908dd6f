"""Compiles the stand-in, once for each version of it and of PyTorch."""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def library():
    sources = [(HERE / name).read_bytes() for name in ("backend.cpp", "group.h", "streams.h")]
    version = hashlib.sha256(repr([sources, importlib.metadata.version("torch")]).encode())
    built = Path(sys.prefix, f"standin-{version.hexdigest()[:12]}.so")
    with built.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            torch = Path(importlib.util.find_spec("torch").origin).parent
            command = ["g++", "-std=c++20", "-shared", "-fPIC", HERE / "backend.cpp", "-o", built]
            command += [f"-I{torch}/include", f"-L{torch}/lib", "-ltorch_cpu", "-lc10"]
            subprocess.run(command, check=True)
    return built


if __name__ == "__main__":
    library()
