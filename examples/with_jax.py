"""JAX, with one process on each host: python examples/with_jax.py clips.csv --workers 8 --distributed"""

import argparse
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import mmpre


def global_batches(stream: mmpre.Stream, mesh: Mesh) -> Iterator[dict[str, jax.Array]]:
    """Joins each process's batch into arrays that are split along the mesh's axis "data". Text is left out."""
    sharding = NamedSharding(mesh, PartitionSpec("data"))
    for batch in stream.as_dataset_iterator():
        yield jax.make_array_from_process_local_data(sharding, batch)


@jax.jit
def train_step(weights: jax.Array, batch: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    def valid_loss(weights: jax.Array) -> jax.Array:
        log_probabilities = jax.nn.log_softmax(batch["video"].mean((2, 3, 4)) @ weights)
        target = batch["target"] if "target" in batch else jax.nn.one_hot(batch["label"], weights.shape[1])
        losses = -(target * log_probabilities).sum(-1)
        return (losses * batch["valid"]).sum() / jnp.maximum(batch["valid"].sum(), 1)

    loss, gradient = jax.value_and_grad(valid_loss)(weights)
    return weights - 0.01 * gradient, loss


def main(flags: argparse.Namespace) -> float:
    mesh = Mesh(sorted(jax.devices(), key=lambda device: device.process_index), ("data",))
    weights = jnp.zeros((3, flags.classes))
    with mmpre.load(
        flags.recipe,
        "train",
        manifest=flags.manifest,
        batch_size=flags.batch_size * jax.local_device_count(),
        shard=(jax.process_index(), jax.process_count()),
        epochs=flags.epochs,
        workers=flags.workers,
    ) as stream:
        for batch in global_batches(stream, mesh):
            weights, loss = train_step(weights, batch)  # Save `stream.state()` with the weights.
    return float(loss)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("manifest", help="Labelled clips")
    parser.add_argument("--recipe", default="kinetics")
    parser.add_argument("--classes", type=int, default=400)
    parser.add_argument("--batch_size", type=int, default=2, help="On each device")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--workers", type=int, default=1, help="Processes on each host; about one for every 8 cores")
    parser.add_argument("--distributed", action="store_true", help="Join the other hosts of a TPU pod or a Slurm job")
    flags = parser.parse_args()
    if flags.distributed:
        jax.distributed.initialize()
    print("Last loss:", main(flags))
