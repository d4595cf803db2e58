import functools

import pytest

from tests.media import marked


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """Gives the path of a 60-frame clip of one of `marked.KINDS`."""
    folder = tmp_path_factory.mktemp("kinds")
    return functools.cache(lambda kind: marked.write(folder / kind, **marked.KINDS[kind]))
