"""Lists of images with their captions, and COCO's captions."""

from typing import Any

from mmpre.errors import ConfigError
from mmpre.sources import arrays, coco
from mmpre.sources.cells import as_text, objects
from mmpre.sources.formats import documents
from mmpre.sources.formats.registry import Path, open_table
from mmpre.sources.labels import Labels
from mmpre.sources.problems import RowError
from mmpre.sources.rows import Rows, canonical_split
from mmpre.sources.saved_settings import with_saved_settings
from mmpre.sources.table import ColumnMap, Table

_COLUMNS = ("path", "id", "split", "caption")
_OTHER_NAMES = ("captions", "text", "txt")


@with_saved_settings
def read_captions(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
) -> Rows:
    """Reads one split of a list or tars of images with captions.

    Args:
        manifest: A general format with `path` and `caption`, which is one text or a list; or COCO's captions, of which
            those of one image make one row. In place of `caption` it may have `captions`, `text` or `txt`. Outside
            training it may list images alone, whose captions are then empty.
        split: The split to keep, if the manifest has a `split` column.
        root: What relative paths are joined to; by default the manifest's folder.
        labels: Refused, as there are no classes.
        columns: The manifest's names for them.

    Returns:
        `id`, `path`; `caption_list`, at least one text.
    """
    if labels is not None:
        raise ConfigError("Images with captions have no classes. Leave out `labels`.")

    def read_document(document: Any, name: str, folder: str) -> Table:
        if not coco.is_coco(document):
            return documents.read_document(document, name, folder)
        coco.entries(document, "annotations", name, "caption")
        table = coco.image_table(document, name, folder)
        table.cells["caption"] = objects([each["caption"] for each in own] for own in table.cells.pop("annotations"))
        del table.cells["height"], table.cells["width"]
        coco.find_images(table, root_given=root is not None)
        return table

    headings = (*_COLUMNS, *_OTHER_NAMES)
    table = open_table(manifest, root, headings=headings, columns=columns, media="images", read_document=read_document)
    if not table.layout.has_header and not any((columns or {}).values()):
        table.name_columns("path", "caption")
    if "caption" not in table and (other := next((name for name in _OTHER_NAMES if name in table), None)):
        columns = {"caption": other, **(columns or {})}
    table.map_columns(_COLUMNS, columns)
    # Outside training, nothing but images is a list to embed. Any further column might be the captions.
    is_bare = canonical_split(split) != "train" and table.cells.keys() <= {"path", "id", "split"}
    table.check_columns(_COLUMNS, columns, required=["path"] if is_bare else ["path", "caption"])
    table = table.select(split)
    paths = table.paths()
    if is_bare:
        lists = objects([""] for _ in paths)
    else:
        lists = table.map(_captions, table.structured("caption", may_be_text=True), placeholder=[""])
    return table.rows({"id": table.ids(paths), "path": paths, "caption_list": arrays.from_numpy(lists, depth=1)})


def _captions(cell: Any) -> list[str]:
    if texts := [text for text in map(as_text, cell if isinstance(cell, list) else [cell]) if text]:
        return texts
    raise RowError("bad_text", "the row has no caption.", "Write one, or delete the row.")
