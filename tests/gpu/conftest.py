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
    return request.param
