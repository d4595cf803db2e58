"""`hf://datasets/OWNER/NAME[@REVISION][/PATH]`: downloaded into huggingface_hub's cache, and read from there."""

import dataclasses
import fnmatch
import glob
import os
import re
import urllib.parse
from collections.abc import Sequence

from mmpre import storage
from mmpre.errors import ManifestError, StorageError
from mmpre.sources import filenames
from mmpre.sources.columnar import arrow_files, hub_folders
from mmpre.sources.formats import several
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.problems import EmptySplitError, logger, show
from mmpre.sources.table import Table
from mmpre.sources.webdataset.tar_names import is_tar

PREFIX = "hf://"
_ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?")


def matches(manifest: Manifest) -> bool:
    return manifest.name.startswith(PREFIX)


def read(manifest: Manifest) -> Table:
    """Returns the rows of a data set, or of a folder, file or pattern in it. Other splits' shards are not fetched."""
    if not (found := _ADDRESS.fullmatch(manifest.name)):
        raise ManifestError(f"{manifest.name}: is no data set's address. Write hf://datasets/OWNER/NAME.")
    repository = _Repository(manifest.name, found[1], found[2] and urllib.parse.unquote(found[2]))
    path = (found[3] or "").strip("/")
    prefix = f"{path}/" if path else ""
    inside = [name.removeprefix(prefix) for name in repository.files if name.startswith(prefix)]
    named = [name for name in repository.files if name == path or fnmatch.fnmatchcase(name, path.replace("**/", "*"))]
    if not inside and not named:
        raise ManifestError(f"{manifest.name}: matches no file of the data set, which has {show(repository.files)}.")
    media = [name for name in repository.files if filenames.is_media(name)]

    if shards := hub_folders.shards(inside):
        shards = _of_split(manifest, hub_folders.default_subset(manifest.name, shards))
        folder = os.path.join(repository.download([prefix + name for name in shards]), path)
        table = hub_folders.read_shards(manifest, folder, shards)
    else:
        tars = _of_split(manifest, list(filter(is_tar, inside)))
        wanted = [prefix + name for name in inside if not is_tar(name) or name in tars] or named
        holds_media = all(is_tar(name) or name.lower().endswith(arrow_files.SUFFIXES) for name in wanted)
        local = os.path.normpath(os.path.join(repository.download(wanted if holds_media else wanted + media), path))
        root = manifest.root if manifest.root_given else storage.parent(local)
        table = manifest.read(dataclasses.replace(manifest, name=local, root=root))
    if not table.places and not manifest.root_given:
        repository.download(media)
    return table


def _of_split(manifest: Manifest, names: Sequence[str]) -> list[str]:
    splits = several.splits_of(names, at_least=1)
    if not manifest.split or not any(splits):
        return list(names)
    if manifest.split not in splits:
        raise EmptySplitError(
            f"{manifest.name}: has no files of the split {manifest.split!r}, only of {show(sorted(set(splits)))}. "
            "Choose one of those, or add a pattern of files to the address."
        )
    return [name for name, split in zip(names, splits, strict=True) if split == manifest.split]


class _Repository:
    """One revision of a data set. Where the Hub cannot be reached, it has the files that were downloaded before."""

    def __init__(self, address: str, name: str, revision: str | None) -> None:
        import huggingface_hub  # Slow to import.
        from huggingface_hub import errors

        self._address, self._name, self._revision, self._folder = address, name, revision, ""
        try:
            self.files = sorted(huggingface_hub.HfApi().list_repo_files(name, repo_type="dataset", revision=revision))
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
            raise self._refusal() from error
        except Exception as error:  # Its HTTP clients share no base class of errors.
            self._folder = self._last_download(error)
            self.files = [name for name in storage.glob(self._folder, "**") if os.path.isfile(f"{self._folder}/{name}")]
            logger.warning("%s: the Hub cannot be reached, so the files in %s are used.", address, self._folder)

    def _refusal(self) -> ManifestError:
        return ManifestError(
            f"{self._address}: the Hub has no such data set or revision, or it is private or gated. Check the name, "
            "accept its terms on its page, and run `hf auth login`."
        )

    def _outage(self, error: Exception) -> StorageError:
        detail = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        return StorageError(f"{self._address}: cannot be downloaded ({detail}). Check the network, then run again.")

    def _last_download(self, error: Exception) -> str:
        from huggingface_hub import constants

        folder = os.path.join(constants.HF_HUB_CACHE, "--".join(["datasets", *self._name.split("/")]))
        commit = self._revision or "main"
        if storage.exists(reference := os.path.join(folder, "refs", commit)):
            commit = storage.read_bytes(reference).decode().strip()
        if not storage.is_folder(snapshot := os.path.join(folder, "snapshots", commit)):
            raise self._outage(error) from error
        return snapshot

    def download(self, names: Sequence[str]) -> str:
        """Returns the local folder of the data set, which then has these files."""
        import huggingface_hub
        from huggingface_hub import errors

        if self._folder or not names:
            return self._folder
        # Each pattern is tried on each file, so media go by their suffixes.
        patterns = {
            f"*{os.path.splitext(name)[1]}" if filenames.is_media(name) else glob.escape(name) for name in names
        }
        options = {"repo_type": "dataset", "revision": self._revision, "allow_patterns": sorted(patterns)}
        try:
            return str(huggingface_hub.snapshot_download(self._name, **options))  # type: ignore[call-overload]
        except errors.RepositoryNotFoundError as error:
            raise self._refusal() from error
        except Exception as error:
            raise self._outage(error) from error
