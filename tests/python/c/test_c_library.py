"""libbaton.so as another language sees it: its symbols, and DLPack to and from NumPy."""

import ctypes
import importlib.util
import re
import subprocess
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p, py_object
from pathlib import Path

import numpy as np
import pytest

import baton

INCLUDE = Path(__file__).parents[3] / "c" / "include"
HEADER = (INCLUDE / "baton" / "baton.h").read_text()
FUNCTIONS = re.findall(r"^(baton_code|void|const char\*) (baton_\w+)\(([^)]*)\);", HEADER, re.M)
DTYPES = re.findall(r"BATON_(\w+),", re.search(r"enum baton_dtype {(.*?)}", HEADER, re.S)[1])
INVALID_ARGUMENT, INCOMPATIBLE = -1, -4
PATIENCE = c_int64(60 * 10**9)
FIRST, ONE = c_size_t(0), c_size_t(1)

CAPSULE_NAME = b"dltensor_versioned"
to_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
from_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int),
        ("rank", c_size_t),
        ("shape", c_int64 * 8),
        ("strides", c_int64 * 8),
        ("bytes", c_size_t),
    )


class Lent:
    """Offers a DLPack tensor of the C interface to `from_dlpack`."""

    def __init__(self, managed):
        self.managed = managed

    def __dlpack__(self, **_):
        return to_capsule(self.managed, CAPSULE_NAME, None)


@pytest.fixture(scope="module")
def path(programs):
    return programs.parent / "c" / "libbaton.so.0"


@pytest.fixture(scope="module")
def library(path):
    library = ctypes.CDLL(str(path))
    library.baton_last_message.restype = library.baton_version.restype = c_char_p
    return library


@pytest.fixture
def make(library):
    """Calls a function whose last argument gives a pointer, and returns that."""

    def make(function, *arguments):
        made = c_void_p()
        assert library[function](*arguments, byref(made)) == 0, library.baton_last_message()
        return made

    return make


def test_it_exports_the_functions_of_its_header_and_nothing_else(path):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", path], text=True)
    assert set(symbols.split()) == {"BATON_0", *(f"{name}@@BATON_0" for _, name, _ in FUNCTIONS)}


def test_its_version_is_the_packages(library):
    assert library.baton_version().decode() == baton.__version__


def test_every_function_refuses_null(library):
    for returns, name, parameters in FUNCTIONS:
        code = library[name](*[None] * len(parameters.split(",")))
        assert returns != "baton_code" or code == INVALID_ARGUMENT, name


@pytest.mark.parametrize("role", ["consumer", "subscriber"])
def test_numpy_views_a_slot_that_outlives_every_handle(library, make, name, role):
    is_job = role == "consumer"
    with baton.Producer(name, device="cpu", broadcast=not is_job, drain_timeout=0) as producer:
        reader = make(f"baton_{role}_attach", name.encode(), None, PATIENCE)
        with producer.acquire(nbytes=1024) as slot:
            slot.describe("uint8", (1,))
            slot.add_tensor("x", "int16", (2, 3), (1, 2)).numpy()[:] = [[1, 2, 3], [4, 5, 6]]
        lease = make("baton_lease_create")
        linger = [c_int64(0)] * is_job
        assert library[f"baton_{role}_receive"](reader, lease, None, ONE, PATIENCE, *linger) == 0
        view = np.from_dlpack(Lent(make("baton_lease_to_dlpack", lease, FIRST, b"x")))
        library.baton_lease_destroy(lease)
        library[f"baton_{role}_destroy"](reader)
    assert (view.dtype, view.strides, view.flags.writeable) == (np.int16, (2, 4), is_job)
    assert view.tolist() == [[1, 2, 3], [4, 5, 6]]


def read(library, array, *, patch=None):
    """Returns the code, tensor and device. `patch` is an offset and a byte to put there."""
    capsule = array.__dlpack__(max_version=(1, 0))
    managed = from_capsule(capsule, CAPSULE_NAME)
    if patch:
        ctypes.memset(managed + patch[0], patch[1], 1)
    tensor, device = Tensor(), c_int(7)
    return (
        library.baton_dlpack_read(c_void_p(managed), byref(tensor), byref(device)),
        tensor,
        device,
    )


def test_it_reads_numpys_tensors(library):
    array = np.zeros((4, 6), "float32")[1:, ::2]
    code, tensor, device = read(library, array)
    assert (code, device.value, tensor.data) == (0, -1, array.ctypes.data)
    assert (tensor.rank, tensor.shape[:2], tensor.strides[:2]) == (2, [3, 3], [6, 2])


def test_each_element_type_has_its_name(library, name):
    assert len(DTYPES) == 17
    with baton.Producer(name, device="cpu") as producer:
        slot = producer.acquire(nbytes=16)
        for number, dtype in enumerate(map(str.lower, DTYPES)):
            array = np.zeros(1, dtype) if hasattr(np, dtype) else slot.describe(dtype, (1,))
            code, tensor, _ = read(library, array)
            assert (code, tensor.dtype) == (0, number), dtype
        slot.release()


@pytest.mark.parametrize(
    ("array", "patch", "code", "words"),
    [
        (np.zeros(3)[::-1], None, INVALID_ARGUMENT, b"negative"),
        (np.zeros([1] * 9), None, INVALID_ARGUMENT, b"at most 8"),
        (np.zeros(3), (0, 2), INCOMPATIBLE, b"DLPack 2"),
        (np.zeros(3), (40, 10), INVALID_ARGUMENT, b"device type 10"),
        (np.zeros(3), (54, 4), INVALID_ARGUMENT, b"4 lanes"),
    ],
)
def test_it_refuses_tensors_that_it_cannot_describe(library, array, patch, code, words):
    assert read(library, array, patch=patch)[0] == code
    assert words in library.baton_last_message()


@pytest.mark.parametrize("compiler", ["cc -x c -std=c11", "c++ -x c++ -std=c++17"])
@pytest.mark.parametrize("headers", [("baton/baton", "dlpack"), ("dlpack", "baton/baton")])
def test_its_header_takes_the_types_of_the_real_dlpack_h(compiler, headers):
    if not (torch := importlib.util.find_spec("torch")):
        pytest.skip("needs the dlpack.h of PyTorch")
    source = "".join(f"#include <{header}.h>\n" for header in headers)
    source += "int f(DLManagedTensorVersioned* t) { return baton_lease_to_dlpack(0, 0, 0, &t); }"
    folders = [f"-I{INCLUDE}", f"-isystem{Path(torch.origin).parent}/include/ATen"]
    command = [*compiler.split(), "-Wall", "-Werror", "-fsyntax-only", *folders, "-"]
    subprocess.run(command, input=source, text=True, check=True)
