import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """The device that PyTorch works on."""
    return request.param


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's pool of threads would hang in a forked child."""
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
