import runpy

import cv2
import numpy as np
import pytest
import tensorflow as tf

import mmpre
from mmpre.core import buffers, kernels


@kernels.kernel("test_echo")
def echo(text, number, array):
    if text == "outage":
        raise mmpre.StorageError('the "disk" é\nis gone')
    return f"{text} {number!r}", np.int64(array.ctypes.data)


@kernels.kernel("test_allocate")
def allocate():
    array = buffers.zeros([1 << 20], np.uint8)
    return array, np.int64(array.ctypes.data)


RETURNS = [tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)]


def test_a_graph_names_a_kernel_by_a_stable_token_and_keeps_a_floats_bits():
    traced = tf.function(lambda text: echo(text, 0.1, [1], returns=RETURNS)).get_concrete_function(tf.constant(""))
    assert [op.get_attr("token") for op in traced.graph.get_operations() if "PyFunc" in op.type] == [b"mmpre/test_echo"]
    assert traced(tf.constant("é"))[0].numpy().decode() == "é 0.1"


def test_large_arrays_pass_between_kernels_without_a_copy():
    def both(_):
        array, made_at = allocate(returns=[tf.TensorSpec([None], tf.uint8), RETURNS[1]])
        return made_at, echo("", 0, array, returns=RETURNS)[1]

    for made_at, seen_at in tf.data.Dataset.range(2).map(both).as_numpy_iterator():
        assert made_at == seen_at


def test_an_mmpre_error_comes_out_as_itself():
    dataset = tf.data.Dataset.from_tensors("outage").map(lambda text: echo(text, 0, [1], returns=RETURNS))
    with pytest.raises(mmpre.StorageError, match=r'^the "disk" é\nis gone$'), kernels.translated_errors():
        list(dataset)


def test_a_name_is_registered_once():
    with pytest.raises(ValueError, match="already registered"):
        kernels.kernel("test_echo")(print)


def test_a_buffer_is_reused_only_when_no_view_of_it_is_left():
    buffers.release()
    first = buffers.empty([3_456_789], np.uint8)
    address, view = first.ctypes.data, first[5:]
    del first
    second = buffers.empty([3_456_789], np.uint8)
    assert second.ctypes.data != address and address % 64 == 0
    del view
    assert buffers.empty([3_456_789], np.uint8).ctypes.data == address


def test_opencv_keeps_its_threads_until_a_kernel_runs_or_if_the_user_chose_them(monkeypatch):
    for variable, expected in (("OPENCV_FOR_THREADS_NUM", 3), ("ANOTHER", 1)):
        with monkeypatch.context() as patch:
            patch.setenv(variable, "3")
            cv2.setNumThreads(3)
            runpy.run_path(kernels.__file__)
            assert cv2.getNumThreads() == 3
            kernels._limit_opencv_threads.cache_clear()
            echo("", 0, [1], returns=RETURNS)
            assert cv2.getNumThreads() == expected
