"""The units' settings files, as editors on any system save them."""

from pathlib import Path

import pytest
from harness import assert_refused

SERVICE = Path(__file__).parents[3] / "deploy" / "baton-service"
SETTINGS = """\
BATON_PRODUCER=./show
# Caf\xe9 cameras

BATON_PRODUCER_OPTIONS="--slots \\
4"
CUDA_VISIBLE_DEVICES=1
"""
SAVED = {
    "plain": SETTINGS.encode(),
    "crlf": SETTINGS.replace("\n", "\r\n").encode(),
    "crlf_twice": SETTINGS.replace("\n", "\r\r\n").encode(),
    "cr": SETTINGS.replace("\n", "\r").encode(),
    "mixed": SETTINGS.replace("\n", "\r\n", 4).encode(),
    "bom": SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"),
    "cp1252": SETTINGS.replace("\n", "\r\n").encode("cp1252"),
    "no_last_line_end": SETTINGS.rstrip().encode(),
}


def start_producer(baton, file, contents):
    Path(file).write_bytes(contents)
    Path("show").write_text('#!/bin/sh\nprintf \'<%s>\' "$@" "$CUDA_VISIBLE_DEVICES"\n')
    Path("show").chmod(0o755)
    return baton.spawn(SERVICE, "produce", "demo", env={"BATON_CONFIG": str(baton.folder)})


@pytest.mark.parametrize("file", ["baton.env", "baton@demo.env"])
@pytest.mark.parametrize("form", SAVED)
def test_settings_mean_the_same_however_they_were_saved(baton, form, file):
    assert start_producer(baton, file, SAVED[form]).output() == "<--slots><4><demo><1>"


def test_settings_in_utf_16_are_refused_with_the_remedy(baton):
    refused = start_producer(baton, "baton.env", SETTINGS.encode("utf-16"))
    assert_refused(refused, "baton.env", "save it as UTF-8", code=2)


@pytest.mark.parametrize(
    "line", ["BATON_CONSUMERS = 2", "BATON_PRODUCER_OPTIONS=--slots 4", 'BATON_DEVICE="host']
)
def test_a_bad_line_is_a_usage_error_that_names_the_file(baton, line):
    refused = start_producer(baton, "baton@demo.env", f"{line}\n{SETTINGS}".encode())
    assert_refused(refused, "baton@demo.env", "NAME=value", code=2)
