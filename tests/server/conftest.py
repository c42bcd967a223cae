import pytest

from midas_server.model.model import Model


@pytest.fixture(scope="session")
def model():
    """The shipped model, on the CPU."""
    return Model(device="cpu")
