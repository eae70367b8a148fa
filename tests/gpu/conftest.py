import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import pytest
import torch

from gpu import interpreter


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("this needs a GPU, and torch sees none")
    if find_spec("triton") is None:
        pytest.skip("Triton is not installed")


@pytest.fixture(scope="session")
def interpreted():
    """Calls a function in another process: Triton chooses its interpreter when it is imported."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), interpreter.start) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def run(request):
    """Calls a function with a device on which kernels run."""
    if request.param == "cuda":
        return lambda function, *arguments: function(torch.device("cuda", 0), *arguments)
    call = request.getfixturevalue("interpreted")
    return lambda function, *arguments: call(function, torch.device("cpu"), *arguments)
