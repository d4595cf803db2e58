import pytest

from tests import speech_samples


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """A folder with 0.5.wav, 1.wav and 3.wav, which last that many seconds."""
    folder = tmp_path_factory.mktemp("speech")
    for seconds in (0.5, 1, 3):
        speech_samples.write_wav(folder / f"{seconds}.wav", seconds)
    return folder
