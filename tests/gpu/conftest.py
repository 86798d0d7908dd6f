import pytest
import torch

from gpu.standin import build

REAL = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.fixture(params=["standin", pytest.param("cuda", marks=REAL)])
def gpu(request, monkeypatch):
    """The kind of device, which the jobs read from their environment."""
    if request.param == "standin":
        build.library()
    monkeypatch.setenv("GPU", request.param)
    monkeypatch.delenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", raising=False)
    return request.param
