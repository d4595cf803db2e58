"""Needs no TensorFlow. The CUDA cases skip without a GPU."""

import socket

import numpy as np
import pytest
import torch

from mmpre.core.finishing import Finish
from mmpre.pipeline.workers import shared_memory
from mmpre.torch import Checkpoints, MixedPrecision, sample_embedding
from mmpre.torch.bridge import devices
from mmpre.torch.training import distributed

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
VALID = np.array([True, False])


def deliver(batch, device, finish=None):
    [(delivered, tag)] = devices.deliver(
        [({"valid": VALID, **batch}, "tag")], torch.device(device), [finish] if finish else []
    )
    assert tag == "tag"
    return delivered


@on_each_device
def test_text_becomes_lists_and_labels_int64(device):
    batch = {
        "id": np.array(["é", ""], object),
        "sentences": np.array([["a", "b"], ["c", ""]]),
        "label": np.array([3, -1], np.int32),
        "mask": np.array([255, 0], np.uint8),
    }
    got = deliver(batch, device)
    assert (got["id"], got["sentences"], got["label"].tolist()) == (["é", ""], [["a", "b"], ["c", ""]], [3, -1])
    assert [got[key].dtype for key in ("label", "mask", "valid")] == [torch.int64, torch.uint8, torch.bool]
    assert got["label"].device.type == device


def test_the_cpu_gets_the_same_memory():
    video = np.zeros((2, 5), np.float16)
    assert deliver({"video": video}, "cpu")["video"].data_ptr() == video.ctypes.data


@on_each_device
@pytest.mark.parametrize("layout", ["tchw", "cthw", "thwc"])
@pytest.mark.parametrize(("form", "dtype"), [("segments", np.float16), ("clip", np.float32), ("views", np.float16)])
def test_compact_frames_are_finished_to_the_bit(device, layout, form, dtype):
    random = np.random.default_rng(0)
    table = random.normal(size=(3, 256)).astype(dtype)
    frames = random.integers(0, 256, (2, *([4] if form == "views" else []), 6, 5, 7, 3), np.uint8)
    batch, expected = {"video": frames}, table[np.arange(3), frames]
    if form == "segments":
        batch["index"] = random.integers(0, 6, (2, 4, 2), np.int32)
        expected = expected[np.arange(2)[:, None, None], batch["index"]]
    finish = Finish("video", table, layout, "index" if form == "segments" else None)
    got = deliver(batch, device, finish)
    assert list(got) == ["valid", "video"]
    np.testing.assert_array_equal(got["video"].cpu().numpy(), np.einsum(f"...thwc->...{layout}", expected), strict=True)
    assert not deliver({**batch, "valid": np.zeros(2, bool)}, device, finish)["video"].any()


@on_each_device
@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_compact_images_are_finished_to_the_bit(device, layout):
    random = np.random.default_rng(0)
    table, images = random.normal(size=(3, 256)).astype(np.float32), random.integers(0, 256, (2, 5, 7, 3), np.uint8)
    got = deliver({"image": images}, device, Finish("image", table, layout))["image"].cpu().numpy()
    np.testing.assert_array_equal(got, np.einsum(f"bhwc->b{layout}", table[np.arange(3), images]), strict=True)


def test_another_device_is_reached_through_to():
    batch = {"video": np.zeros((2, 6, 5, 7, 3), np.uint8), "index": np.zeros((2, 4, 2), np.int32)}
    video = deliver(batch, "meta", Finish("video", np.zeros((3, 256), np.float16), "tchw", "index"))["video"]
    assert (video.device.type, video.shape, video.dtype) == ("meta", (2, 4, 2, 3, 5, 7), torch.float16)


def test_working_ahead_takes_one_more_item_and_hands_over_all_before_an_error():
    taken = []

    def items():
        for item in range(3):
            taken.append(item)
            yield item
        raise ValueError("bad row")

    results = devices._one_ahead(str, items())
    assert (next(results), taken) == ("0", [0, 1])
    assert [next(results), next(results)] == ["1", "2"]
    with pytest.raises(ValueError, match="bad row"):
        next(results)
    assert list(devices._one_ahead(str, [4, 5])) == ["4", "5"]


@needs_cuda
@pytest.mark.parametrize("busy_cycles", [0, 50_000_000])
def test_cuda_kernels_see_their_own_batch_whether_they_run_early_or_late(busy_cycles, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_memory, "_FOLDER", str(tmp_path))  # A container's /dev/shm may hold only 64 MB.

    # With no delay a kernel would overtake its copy. With one, a later copy would overwrite what it is yet to read.
    def batches(sender, receiver):
        for value in range(12):
            yield receiver.receive(sender.send({"valid": VALID, "video": np.full(1 << 25, value, np.uint8)}, None))

    near, far = socket.socketpair()
    with near, far, torch.cuda.stream(torch.cuda.Stream()):
        source, ranges = batches(shared_memory.Sender(far), shared_memory.Receiver(near)), []
        for batch, _ in devices.deliver(source, torch.device("cuda"), []):
            torch.cuda._sleep(busy_cycles)
            ranges.append(torch.stack(batch["video"].aminmax()))
        assert torch.stack(ranges).tolist() == [[value, value] for value in range(12)]


@needs_cuda
def test_a_scaled_step_on_cuda_reports_the_true_norm():
    weight = torch.zeros(2, device="cuda", requires_grad=True)
    norm = MixedPrecision("cuda").step(3 * weight[0] + 4 * weight[1], torch.optim.SGD([weight], lr=1.0))
    assert (norm.item(), weight.tolist()) == (5, [-3, -4])


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])
def test_positions_follow_the_embedding_to_its_device(device):
    found = sample_embedding(torch.ones(1, 2, 2, 3, device=device), torch.zeros(1, 4, 2))
    assert (found.device.type, found.shape) == (device, (1, 4, 3))


@on_each_device
def test_gather_takes_tensors_from_the_host_and_the_device(device, monkeypatch, loopback):
    place = distributed.init_distributed(device)
    try:
        monkeypatch.setattr(distributed, "_has_peers", lambda: True)  # So that one rank goes through the backend.
        for tensor in (torch.arange(3), torch.tensor([True, False], device=place)):
            torch.testing.assert_close(distributed.gather(tensor), tensor)
        assert distributed.gather_objects({"a": 1}) == [{"a": 1}]
    finally:
        torch.distributed.destroy_process_group()


@needs_cuda
def test_a_checkpoint_restores_the_generator_of_the_models_gpu(tmp_path):
    gpu = torch.device("cuda", torch.cuda.device_count() - 1)
    run = Checkpoints(tmp_path, model=torch.nn.Linear(1, 1, device=gpu))
    run.save(0)
    drawn = torch.rand(4, device=gpu)
    assert run.resume() == 0
    assert torch.equal(torch.rand(4, device=gpu), drawn)


@on_each_device
@pytest.mark.parametrize("run", [1, 4])
def test_patches_keep_their_places_and_padding_is_filled(device, run):
    random = np.random.default_rng(0)
    table, levels = random.normal(size=(3, 256)).astype(np.float32), random.integers(0, 256, (2, 3, 24), np.uint8)
    shown = np.array([[True, False, True], [True, False, False]])
    finish = Finish("patches", table, "flat", run=run, fill=-1.0)
    got = deliver({"patches": levels, "patches_shown": shown}, device, finish)
    assert list(got) == ["valid", "patches"]
    expected = np.where(shown[..., None], table[np.arange(24) // run % 3, levels], -1)
    np.testing.assert_array_equal(got["patches"].cpu().numpy(), expected, strict=True)
