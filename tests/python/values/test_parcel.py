"""What Parcel and Reader do for a GPU's arrays, shown with addresses that are never touched."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from baton import _core
from baton._core import Delivery
from baton._frameworks import HOST


def array_on(device, nbytes, address, adapter=None, stream=None):
    return adapter, object(), (address, device, 1, (nbytes,), (1,), stream, True), None


def reader_of(parcel, delivery, device):
    regions = _core.Region(0, HOST), _core.Region(1, HOST)
    return _core.Reader(parcel.note, regions, delivery, SimpleNamespace(device=device))


def test_arrays_of_both_sides_keep_their_order_and_each_lies_in_its_own_region():
    devices = [HOST, 1, 1, HOST, 1, HOST]
    arrays = [array_on(device, 10 + n, (n + 1) << 12) for n, device in enumerate(devices)]
    parcel = _core.Parcel(arrays, b"body", SimpleNamespace(device=1), 1000)
    assert (parcel.nbytes, parcel.host_nbytes) == (512 + 14, 512 + 15)
    reader = reader_of(parcel, Delivery.COPIES, 1)
    assert reader.body == b"body"
    assert [place[0] for place in reader.places] == [0, 0, 256, 256, 512, 512]
    assert [place[1] for place in reader.places] == [10, 11, 12, 13, 14, 15]
    assert [reader.region_of(place).nbytes for place in reader.places] == [1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("delivery", "expected"),
    [
        (Delivery.COPIES, [(HOST, False), (0, False), (2, False)]),
        (Delivery.VIEWS, [(HOST, True), (0, True), (2, False)]),
        (Delivery.ALL_VIEWS, [(HOST, True), (0, True), (0, True)]),
        (Delivery.LARGE_VIEWS, [(HOST, False), (0, True), (2, False)]),
    ],
)
def test_the_channels_gpu_may_have_another_number_for_the_reader(delivery, expected):
    arrays = [array_on(HOST, 8, 4096), array_on(1, _core.LARGE_BYTES, 4096), array_on(2, 8, 4096)]
    reader = reader_of(_core.Parcel(arrays, b"", SimpleNamespace(device=1), 1000), delivery, 0)
    assert [reader.destination(place, True) for place in reader.places] == expected


def test_uploading_moves_only_the_arrays_of_a_framework_that_has_both_sides():
    parcel = _core.Parcel([array_on(HOST, 8, 4096)], b"", None, 1000)
    reader = reader_of(parcel, Delivery.UPLOADS, 3)
    found = [reader.destination(reader.places[0], any_device) for any_device in (True, False)]
    assert found == [(3, False), (HOST, False)]


def test_only_an_array_that_a_stream_copies_is_protected():
    adapter, data = Mock(), np.zeros(16, np.uint8)
    address = _core.address_of(data)
    arrays = [array_on(HOST, 8, address, adapter), array_on(HOST, 8, address + 8, adapter, 0)]
    parcel = _core.Parcel(arrays, b"", None, 1000)
    parcel.write((_core.Region(parcel.nbytes, HOST), _core.Region(0, HOST)))
    adapter.protect.assert_called_once_with(arrays[1][1], HOST, 0)
