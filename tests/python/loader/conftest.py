import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture(params=[None, pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    """A loader's `device`."""
    return request.param
