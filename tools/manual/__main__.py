"""Writes docs/reference.md, and names what has no meaning in its docstring."""

import sys

from mmpre.startup import import_tensorflow

import_tensorflow()

from tools.manual import reference  # noqa: E402

text = reference.page()
reference.PATH.write_text(text, encoding="utf-8")
print(f"Wrote {len(text.split()):,} words to {reference.PATH}.")
if unexplained := reference.unexplained():
    sys.exit("Give these a meaning in their docstrings:\n  " + "\n  ".join(unexplained))
