"""`mmpre serve`."""

import functools

from absl import flags

from mmpre.cli import data_flags
from mmpre.errors import ConfigError, check_choice
from mmpre.jobs.serve import dispatcher, worker

USAGE = "dispatcher|worker --trusted_network [flags]"
_DISPATCHER_PORT = 5050


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_boolean("trusted_network", False, "Confirms that only trusted hosts can reach it.", flag_values=values)
    flags.DEFINE_integer(
        "port",
        None,
        f"0 picks a free one, as a worker does by default; a dispatcher takes {_DISPATCHER_PORT}.",
        0,
        65535,
        values,
    )
    flags.DEFINE_string("dispatcher", None, "For a worker: grpc://HOST:PORT.", flag_values=values)
    flags.DEFINE_string("host", None, "For a worker: the name by which trainers reach it.", flag_values=values)
    data_flags.define_modules(values)


def run(arguments: list[str], values: flags.FlagValues) -> None:
    check_choice("role", arguments[0], ("dispatcher", "worker"))
    if not values.trusted_network:
        raise ConfigError(
            "The service listens on every interface and runs whatever graph it is sent, with no password, so anyone "
            "who reaches it can read and write files as you. Pass --trusted_network if a firewall rules that out."
        )
    if arguments[0] == "worker" and not values.dispatcher:
        raise ConfigError("A worker needs --dispatcher grpc://HOST:PORT.")
    prepare = functools.partial(data_flags.import_named, values.module_import)
    if arguments[0] == "dispatcher":
        dispatcher.run(_DISPATCHER_PORT if values.port is None else values.port, prepare)
    else:
        address = values.dispatcher if "://" in values.dispatcher else f"grpc://{values.dispatcher}"
        worker.run(address, values.port or 0, values.host, prepare)
