from functools import partial

import pytest


@pytest.fixture
def spawn(spawn, request):
    """Forks, which saves each child its imports, unless the child needs CUDA."""
    return spawn if request.node.get_closest_marker("gpu") else partial(spawn, method="fork")
