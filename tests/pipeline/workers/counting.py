"""A stream of numbers that needs no TensorFlow, so that its workers start at once."""

import dataclasses
import logging
import os
import threading
import time

import numpy as np


class Foreign(Exception):
    pass


@dataclasses.dataclass
class Counting:
    """Both the request and its stream. `events` says what happens in place of the batch of a number."""

    batches_per_epoch: int | None = 4
    end: int = 9
    events: dict = dataclasses.field(default_factory=dict)
    position: int = 0
    skipped: int = 0
    finishes = class_names = ()
    element_spec = {}  # noqa: RUF012

    def open(self, threads):
        self.threads = threads
        return self

    def state(self):
        return {"position": self.position}

    def seek(self, state):
        self.position = state["position"]

    def __next__(self):
        return next(self.strided(0, 1))

    def strided(self, offset, stride):
        for number in range(self.position + offset, self.end, stride):
            event = self.events.get(number)
            if isinstance(event, Exception):
                raise event
            if event == "exit":
                os._exit(3)
            if event == "hang":
                threading.Thread(target=logging.getLogger("mmpre").warning, args=["Stuck"]).start()
                time.sleep(600)
            if event == "skip":
                self.skipped += 1
                logging.getLogger("mmpre").warning("Skipped %d", number)
            self.position = number + 1
            yield {"number": np.full(50_000, number), "pid": os.getpid(), "threads": self.threads}
