import shutil

import pytest
from ptx_machine import PtxMachine

from kacflow.compiler.cuda.device import open_device, standing_in
from kacflow.compiler.cuda.simulator import Simulator
from kacflow.errors import DeviceError


@pytest.fixture
def simulator():
    with standing_in(Simulator()) as device:
        yield device


@pytest.fixture
def ptx():
    pytest.importorskip("cuda.pathfinder")
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    with standing_in(PtxMachine()) as device:
        yield device


@pytest.fixture(params=["simulator", pytest.param("ptx", marks=pytest.mark.slow), "hardware"])
def gpu(request):
    """What device="cuda" means during the test."""
    if request.param != "hardware":
        return request.getfixturevalue(request.param)
    try:
        return open_device()
    except DeviceError as error:
        pytest.skip(str(error))
