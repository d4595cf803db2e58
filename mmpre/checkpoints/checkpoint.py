"""A checkpoint's JSON files, read as transformers reads them."""

import collections
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mmpre.checkpoints import hub
from mmpre.errors import ConfigError, shorten

# Where each part of a processor is saved, if processor_config.json does not hold it under this key.
_FILES = {
    "video_processor": ("video_preprocessor_config.json", "preprocessor_config.json"),
    "image_processor": ("preprocessor_config.json",),
    "feature_extractor": ("preprocessor_config.json",),
}
_CLASS_KEYS = tuple(f"{part}_type" for part in _FILES)
# These say who does the work, and where, but not what comes of it.
_HARMLESS = {*_CLASS_KEYS, "processor_class", "auto_map", "transformers_version"}
_HARMLESS |= {"return_tensors", "device", "disable_grouping", "input_data_format", "use_fast"}


class Settings:
    """The settings of a processor, or of one of its parts. It remembers which were read, so that none goes unnoticed.

    Attributes:
        values: All of them. Looking here does not count as reading.
    """

    def __init__(self, name: str, file: str, values: Mapping[str, Any]) -> None:
        self.values = values
        self._name, self._file = name, file
        self._read = set(_HARMLESS)

    def get(self, key: str, default: Any = None) -> Any:
        """Returns a setting that the recipe will follow. `default`, the class's own, stands for one absent or null."""
        self._read.add(key)
        return default if self.values.get(key) is None else self.values[key]

    def require(self, key: str, *implemented: Any) -> Any:
        """Returns a setting, and refuses it unless it has one of these values. The first is the class's default."""
        value = self.get(key, implemented[0])
        if value not in implemented:
            raise self.refusal(key, f"It implements {' and '.join(map(json.dumps, implemented))}.")
        return value

    def ignore(self, *keys: str) -> None:
        """Accepts settings that do not change the result."""
        self._read.update(keys)

    def refusal(self, key: str, detail: str = "") -> ConfigError:
        """Returns the error for a setting that is not implemented."""
        setting = f"{key} = {shorten(json.dumps(self.values.get(key)), 100)}"
        remedy = "To do without it, save the processor to a folder, change that setting there, and use hf:FOLDER."
        found = f"{self._name}: {self._file} sets {setting}, which mmpre does not implement."
        return ConfigError(" ".join(filter(None, [found, detail, remedy])))

    def check_all_read(self) -> None:
        """Refuses any setting that was not read, unless it is null or false."""
        for key, value in self.values.items():
            if key not in self._read and not key.startswith("_") and value is not None and value is not False:
                raise self.refusal(key)


class Checkpoint:
    """The small files of `hf:NAME` or `hf:FOLDER`.

    Attributes:
        name: With its `hf:`, and the same in any working folder.
        folder: Where the files are on this machine.
        config: The model's config.json, or nothing if there is none.
    """

    def __init__(self, name: str) -> None:
        self.name, self.folder = hub.absolute(name), hub.locate(name)
        self.config = self.json("config.json")
        self._settings: dict[str, Settings] = {}

    def path(self, file: str) -> str | None:
        """Returns where a file is, or None if the checkpoint lacks it."""
        path = os.path.join(self.folder, file)
        return path if os.path.isfile(path) else None

    def json(self, file: str) -> dict[str, Any]:
        """Returns the object in a JSON file, or an empty one if the checkpoint lacks the file."""
        if (path := self.path(file)) is None:
            return {}
        try:
            with open(path, "rb") as opened:
                values = json.load(opened)
            if not isinstance(values, dict):
                raise ValueError("it holds no object")
        except ValueError as error:
            raise ConfigError(f"{path} is not valid JSON: {error}. Correct it, or save it again.") from error
        return values

    def settings(self, part: str) -> Settings:
        """Returns the settings of a part. Once a recipe has asked for them, those that it does not read are refused.

        Args:
            part: "image_processor", "video_processor", "feature_extractor", or "processor" for those of the whole.
        """
        if part not in self._settings:
            self._settings[part] = Settings(self.name, *self._find(part))
        return self._settings[part]

    def check_all_read(self) -> None:
        """Refuses the first setting, of the parts that were asked for, that was neither read nor ignored."""
        for settings in self._settings.values():
            settings.check_all_read()

    @property
    def class_names(self) -> list[str]:
        """The name of each of the model's classes. Some names may repeat, and those then end in their id."""
        if not (listed := self.config.get("id2label")):
            raise ConfigError(f"{self.name} has no id2label in its config.json. Give `labels` a class list instead.")
        names = [str(listed[key]) for key in sorted(listed, key=int)]
        uses = collections.Counter(names)
        return [name if uses[name] == 1 else f"{name} {number}" for number, name in enumerate(names)]

    def renumbered(self, class_names: Sequence[str]) -> str | None:
        """Returns the first of these classes that has another id in the model, if the model knows them all."""
        own = self.class_names if self.config.get("id2label") else []
        if not set(class_names) <= set(own):
            return None
        return next((name for name, theirs in zip(class_names, own, strict=False) if name != theirs), None)

    @property
    def has_processor(self) -> bool:
        """Whether any of a processor's settings were saved."""
        return any(self._find(part)[1] for part in (*_FILES, "processor"))

    @property
    def processor_class(self) -> str:
        """The class of the whole processor, or else that of its one part, or "" if the checkpoint names neither."""
        places = [self._find(part)[1] for part in ("processor", *_FILES)]
        places += [self.json("tokenizer_config.json"), self.config]
        whole = next(filter(None, (place.get("processor_class") for place in places)), "")
        return str(whole) or next(filter(None, map(self.part_class, _FILES)), "")

    def part_class(self, part: str) -> str:
        """Returns the class that a part names, without the endings Fast and Pil, or "" if it names none.

        Old checkpoints call their image processor a feature extractor, such as ViTFeatureExtractor.
        """
        values = self._find(part)[1]
        named = next(filter(None, map(values.get, (f"{part}_type", *_CLASS_KEYS))), "")
        name = re.sub("(Fast|Pil)$", "", str(named))
        return name if "sampling_rate" in values else name.replace("FeatureExtractor", "ImageProcessor")

    def _find(self, part: str) -> tuple[str, dict[str, Any]]:
        whole = self.json("processor_config.json")
        if part == "processor":
            return "processor_config.json", {key: value for key, value in whole.items() if key not in _FILES}
        if isinstance(whole.get(part), dict):
            return "processor_config.json", whole[part]
        file = next(filter(self.path, _FILES[part]), _FILES[part][0])
        return file, self.json(file)
