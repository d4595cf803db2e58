"""`mmpre COMMAND ...`: finds the command, and turns errors into one message and an exit status."""

import importlib
import logging
import os
import sys
from collections.abc import Sequence

from absl import flags

import mmpre
from mmpre import stalls
from mmpre.errors import ConfigError, Error, MediaError, suggest
from mmpre.jobs.terminal import visible

# Each is a module with USAGE, `define(flags)` and `run(arguments, flags)`, which imports TensorFlow only when it runs.
COMMANDS = {
    "list": "Show the recipes",
    "show": "Print a recipe's whole gin configuration, ready to save and edit",
    "demo": "Make a little data, and run every family on it",
    "check": "Find the bad rows of a manifest",
    "preview": "Show what the model gets, as a web page",
    "export": "Write finished examples as shards",
    "cache": "Store rows with their media, to be augmented afresh each epoch",
    "serve": "Make examples for trainers on other machines",
    "profile": "Measure a recipe's speed, and say what to change",
}
_HELP = ("--help", "-h", "help")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 done, 1 bad data or storage, 2 bad usage or configuration."""
    logger, handler = logging.getLogger("mmpre"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(_VisibleFormatter())
    before = (logger.level, logger.propagate)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        with stalls.exiting_on_interrupt():
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # As in `mmpre list | head -1`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Error, OSError) as error:
        print(f"mmpre: {_as_text(error)}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        print("mmpre: interrupted", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.level, logger.propagate = before


def _as_text(message: object) -> str:
    """Escapes what a file's name could bring in to steer the terminal. A message keeps its own line breaks."""
    if isinstance(message, MediaError):  # It has none, so any is from a name.
        return visible(str(message))
    return "\n".join(map(visible, str(message).split("\n")))


class _VisibleFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return visible(super().formatMessage(record))


def _dispatch(words: list[str]) -> int:
    if words == ["--version"]:
        print(f"mmpre {mmpre.__version__}")
        return 0
    if not words or words[0] in _HELP:
        lines = "".join(f"  {name:<9}{summary}\n" for name, summary in COMMANDS.items())
        text = f"usage: mmpre COMMAND ...\n\n{lines}\n`mmpre COMMAND --help` lists a command's flags."
        print(text, file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    name = words[0]
    if name not in COMMANDS:
        raise ConfigError(f"Unknown command {name!r}. {suggest(name, COMMANDS)}")
    command = importlib.import_module(f"mmpre.cli.{name}")
    values = flags.FlagValues()
    command.define(values)
    if set(words[1:]) & set(_HELP[:2]):
        print(f"usage: mmpre {name} {command.USAGE}\n\n{COMMANDS[name]}.\n\n{_flag_help(values)}".rstrip())
        return 0
    try:
        arguments = values(words)[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggest(f"--{error.flagname}", [f"--{flag}" for flag in values]) if len(values) else "It takes none."
        raise ConfigError(f"`mmpre {name}` has no flag --{error.flagname}. {hint}") from error
    except flags.Error as error:
        raise ConfigError(f"{error} See `mmpre {name} --help`.") from error
    for flag in values:
        if values[flag].value == "":  # As a path, that would mean the working folder.
            raise ConfigError(f"--{flag} is empty, as from a shell variable that is not set. Give it a value.")
    # The words of USAGE before its first flag are the arguments.
    expected = command.USAGE.partition("--")[0].partition("[")[0].split()
    if len(arguments) != len(expected):
        raise ConfigError(f"usage: mmpre {name} {command.USAGE}".rstrip())
    return command.run(arguments, values) or 0


def _flag_help(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = f" Default: {flag.default}." if flag.default not in (None, [], False) else ""
        text = flag.help.partition(";\n")[0] + default  # absl appends its own note on repeating a flag.
        lines.append(flags.text_wrap(text, indent=" " * 22, firstline_indent=f"  --{name:<18}", length=110))
    return "\n".join(lines)
