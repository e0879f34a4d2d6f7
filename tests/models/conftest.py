import pytest

from support.provider import APIS, MockProvider


@pytest.fixture
def provider():
    with MockProvider() as mock:
        yield mock


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("thinkact.models.faults.FIRST_WAIT", 0)
