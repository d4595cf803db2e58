"""Records transformers' features for the tests: `.venv-peer/bin/python -m tools.parity_checks.speech_values`."""

import tempfile
from pathlib import Path

import numpy as np
import transformers

from tests import speech_samples
from tools.parity_checks.speech import features


def main() -> None:
    values = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (*checkpoint, seconds) in speech_samples.RECORDED.items():
            speech_samples.write_settings(Path(folder), *checkpoint)
            extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
            for key, made in features(extractor, speech_samples.signal(seconds)).items():
                values[f"{name}/{key}"] = made[:: speech_samples.RECORDED_STRIDE]
    np.savez_compressed(Path(speech_samples.__file__).with_name("reference") / "speech.npz", **values)


if __name__ == "__main__":
    main()
