"""Headers as other writers spell them. NumPy says what each one means."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
from harness import DTYPES, assert_refused

pytestmark = pytest.mark.filterwarnings("ignore:Reading `.npy`")

SEEDS = range(int(os.environ.get("BATON_NPY_HEADERS", "60")))
ORDERS = ["", "<", ">", "=", "|"]


def is_supported(description):
    try:
        return np.dtype(description).name in DTYPES
    except (TypeError, DeprecationWarning):
        return False


NAMES = sorted(name for name in np.sctypeDict if name != "a" and is_supported(str(name)))
CODES = [*filter(is_supported, np.typecodes["All"]), "f2", "f4", "f8", "i4", "i8"]


class Speller:
    """Writes Python values in ways chosen at random."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.version = self.random.choice([1, 2, 3])

    def pick(self, *choices):
        return self.random.choice(choices)

    def blank(self):
        return self.pick("", "", " ", " ", "   ", "\t", "\n", "\r\n", " \\\n", " # it's ):\n")

    def joined(self, *tokens):
        return "".join(token + self.blank() for token in tokens)

    def grouped(self, text):
        return self.joined("(", text, ")") if self.random.random() < 0.1 else text

    def escaped(self, character):
        forms = ["\\x{:02x}", "\\{:03o}", "\\u{:04X}", "\\U{:08x}", "\\\n{:c}", *["{:c}"] * 20]
        return self.pick(*forms).format(ord(character))

    def piece(self, text):
        prefix, quote = self.pick("", "", "u", "U", "r", "R"), self.pick("'", '"', "'''", '"""')
        body = text if prefix in ("r", "R") else "".join(map(self.escaped, text))
        return f"{prefix}{quote}{body}{quote} "

    def string(self, text):
        cut = self.random.randrange(len(text) + 1)
        pieces = self.pick([text], [text], [text[:cut], text[cut:]])
        return self.grouped(self.joined(*map(self.piece, pieces)))

    def integer(self, value):
        text = self.pick("{}", "{}", "+{}", "0x{:x}", "0X_{:X}", "0o{:o}", "0b{:_b}").format(value)
        return self.grouped(text + (self.pick("", "L", " L") if self.version < 3 else ""))

    def listed(self, opener, items, closer):
        last_comma = len(items) == 1 or (items and self.pick(True, False))
        return self.joined(opener, self.joined(",").join(items), "," if last_comma else "", closer)

    def description(self):
        code = self.pick(*ORDERS) + self.pick(*CODES)
        text = self.pick(code, code, self.pick(*NAMES))
        forms = [self.string(text)] * 9 + [self.listed("(", [self.string(text), "()"], ")")]
        return np.dtype(text), self.pick(*forms)

    def file(self):
        dtype, description = self.description()
        shape = [self.pick(0, *range(1, 18)) for _ in range(self.pick(0, 1, 2, 2, 3))]
        values = {
            "descr": description,
            "fortran_order": self.grouped(self.pick("True", "False")),
            "shape": self.grouped(self.listed("(", [*map(self.integer, shape)], ")")),
        }
        pairs = self.random.sample(list(values.items()), 3)
        overridden = self.pick([], [], [("descr", "'<c8'")], [("shape", "None")])
        items = [self.joined(self.string(key), ":", value) for key, value in overridden + pairs]
        text = self.pick("", " ") + self.joined("{", ",".join(items), self.pick("", ",")) + "}"
        text += self.pick("", "\n", "\r\n", " " * 37 + "\n", " # caf\xe9\n")
        return npy_file(text, np.arange(np.prod(shape)).astype(dtype).tobytes(), self.version)


def npy_file(text, data, version=1):
    header = text.encode("utf-8" if version == 3 else "latin-1")
    length = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + data


def plain_file(data=bytes(32), descr="'<f8'", fortran_order="False", shape="(4,)", end=""):
    text = f"{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}}}{end}\n"
    return npy_file(text, data)


def assert_read_as_numpy_does(baton, contents):
    Path("a.npy").write_bytes(contents)
    expected = np.asarray(np.load("a.npy") + 1)
    baton.run("-n 1 --a a.npy --b 1 --out c.npy").output()
    np.testing.assert_array_equal(np.load("c.npy"), expected, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_header_is_read_as_numpy_reads_it(baton, seed):
    assert_read_as_numpy_does(baton, Speller(seed).file())


@pytest.mark.parametrize("description", [*NAMES, *CODES, "f08", "i 4", "()>f8", ">(1,)i", "\x0c"])
def test_every_word_for_a_type_is_known(baton, description):
    data = np.arange(4).astype(np.dtype(description).base).tobytes()
    assert_read_as_numpy_does(baton, plain_file(data, repr(description)))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"descr": "'f16x'"}, "not supported"),
        ({"descr": "''"}, "not supported"),
        ({"descr": "'11f8'"}, "not supported"),
        ({"descr": "('<f8', 2)", "data": bytes(64)}, "structured"),
        ({"descr": "8"}, "names no type"),
        ({"descr": "b'<f8'"}, "expected a string"),
        ({"descr": r"'<f\x8'"}, "ASCII character"),
        ({"descr": "'''<f8"}, "the end of a string"),
        ({"fortran_order": "0"}, "neither True nor False"),
        ({"shape": "(4)"}, "not a tuple"),
        ({"shape": "[4]"}, "not a tuple"),
        ({"shape": "(4.0,)"}, "expected )"),
        ({"shape": "(04,)"}, "usable number"),
        ({"shape": "(-4,)"}, "not negative"),
        ({"shape": "(" * 3000}, "fewer brackets"),
        ({"shape": "(4,), 'units': 'm'"}, 'unknown key "units"'),
        ({"end": "}"}, "expected its end"),
    ],
)
def test_a_header_that_numpy_refuses_is_refused_with_the_cause(baton, fault, cause):
    Path("a.npy").write_bytes(plain_file(**fault))
    with pytest.raises(Exception):  # noqa: B017 - its tokenizer's errors come through too
        np.load("a.npy")
    assert_refused(baton.run("-n 1 --a a.npy --b 1 --out c.npy"), "a.npy", cause)
