"""CLIP's byte-pair tokenizer: finds and reads its merges, and cleans text as CLIP does."""

import gzip
import html
import json

import tokenizers
from tokenizers import pre_tokenizers

from mmpre import storage

PUBLISHED_NAME = "openai/clip-vit-base-patch32"
FILE_NAMES = ("merges.txt", "bpe_simple_vocab_16e6.txt.gz", "bpe_simple_vocab_16e6.txt", "tokenizer.json")
END_OF_WORD = "</w>"

_MOST_MERGES = 48894  # OpenAI's file lists more merges than its models use.
# CLIP drops U+0345, a combining mark that counts as a letter once case is ignored.
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}\x{345}]+"
_LETTERS = sorted(pre_tokenizers.ByteLevel.alphabet())  # One for each byte, in the order of the first 256 ids.


def locate(source: str) -> str:
    """Returns the path of the merges in a file or folder, or for "" that of the published ones, which it downloads."""
    if not source:
        import huggingface_hub  # Slow to import, and not needed with a local file.

        if isinstance(cached := huggingface_hub.try_to_load_from_cache(PUBLISHED_NAME, FILE_NAMES[0]), str):
            return cached
        try:
            return huggingface_hub.hf_hub_download(PUBLISHED_NAME, FILE_NAMES[0])
        except Exception as error:  # The hub's client lets its HTTP library's own errors through.
            raise OSError("it is not in the Hugging Face cache and could not be downloaded") from error
    if not storage.is_folder(source):
        return source
    for name in FILE_NAMES:
        if storage.exists(path := storage.join(source, name)):
            return path
    raise ValueError(f"the folder holds none of {', '.join(FILE_NAMES)}")


def read_merges(path: str) -> list[tuple[str, ...]]:
    """Returns the pairs in a merges file, plain or compressed, or in a Hugging Face `tokenizer.json`."""
    data = storage.read_bytes(path)
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
    if path.endswith(".json"):
        match json.loads(text):
            case {"model": {"merges": list(entries)}}:
                lines = [entry if isinstance(entry, str) else " ".join(entry) for entry in entries]
            case _:
                raise ValueError("the JSON has no model.merges")
    else:
        lines = text.splitlines()
        lines = lines[1:] if lines and "#version" in lines[0] else lines
    merges = [tuple(line.split()) for line in list(filter(str.strip, lines))[:_MOST_MERGES]]
    letters = set(_LETTERS)
    for pair in merges:
        if len(pair) != 2 or not letters.issuperset("".join(pair)):
            raise ValueError(f"{' '.join(pair)!r:.40} is not a merge of two pieces")
    if not any(second.endswith(END_OF_WORD) for _, second in merges):
        raise ValueError(f"no merge ends a word with {END_OF_WORD}, so these are not CLIP's merges")
    return merges


def build_tokenizer(merges: list[tuple[str, ...]]) -> tuple[tokenizers.Tokenizer, list[str]]:
    """Returns a tokenizer of cleaned text, and the piece of each id. It has no start or end token."""
    pieces = [*_LETTERS, *(letter + END_OF_WORD for letter in _LETTERS), *map("".join, merges)]
    ids = {piece: number for number, piece in enumerate(pieces)}
    reachable = [(first, second) for first, second in merges if first in ids and second in ids]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, reachable, end_of_word_suffix=END_OF_WORD))
    words = pre_tokenizers.Split(tokenizers.Regex(_WORDS), "removed", invert=True)
    letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, letters])
    return tokenizer, pieces


def clean(text: str) -> str:
    """Repairs, HTML-unescapes and lower-cases text."""
    if not (text.isascii() and text.isprintable()) or "&" in text:  # Otherwise there is nothing to repair.
        import ftfy

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return text.strip().lower()
