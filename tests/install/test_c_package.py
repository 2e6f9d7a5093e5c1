"""Builds the C example against the installed C package, outside the checkout."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

import baton

ROOT = Path(__file__).parents[2]
CMAKE_LISTS = """
cmake_minimum_required(VERSION 4.4)
project(app LANGUAGES C)
find_package(baton-c 0.1 REQUIRED)
add_executable(squares squares.c)
target_compile_features(squares PRIVATE c_std_23)
target_link_libraries(squares PRIVATE baton::c)
"""


@pytest.fixture
def run(tmp_path):
    def run(*command, **variables):
        options = {"cwd": tmp_path, "env": os.environ | variables, "timeout": 600}
        return subprocess.check_output(command, text=True, **options)

    return run


def assert_squares(program):
    name = f"test-{uuid.uuid4().hex[:12]}"
    with subprocess.Popen([program, name]) as consumer, baton.Producer(name, device="cpu") as jobs:
        with jobs.acquire(nbytes=4) as slot:
            slot.describe("float32", (1,)).numpy()[0] = 7
        assert jobs.collect(60).numpy()[0] == 49
    assert consumer.returncode == 0


@pytest.mark.parametrize("form", ["install", "deb"])
def test_an_installation_serves_c_and_leaves_lbaton_static(run, tmp_path, programs, form):
    prefix = tmp_path / "usr"
    if form == "deb":
        # Finding its dependencies takes seconds, and test_cmake.py checks those.
        config = (programs.parent / "CPackConfig.cmake").read_text()
        (tmp_path / "quick.cmake").write_text(f"{config}set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS OFF)\n")
        run("cpack", "--config", "quick.cmake")
        run("dpkg-deb", "--extract", *tmp_path.glob("baton_*.deb"), ".")
    else:
        run("cmake", "--install", programs.parent, "--prefix", prefix)
    (library,) = prefix.rglob("libbaton.so.0")
    folder = library.parent
    shutil.copy(ROOT / "examples" / "squares.c", tmp_path)

    (tmp_path / "CMakeLists.txt").write_text(CMAKE_LISTS)
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert_squares(tmp_path / "build" / "squares")

    def flags(package):
        search = str(folder / "pkgconfig")
        return run("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=search).split()

    run("cc", "-std=c23", "squares.c", *flags("baton-c"), f"-Wl,-rpath,{folder}")
    assert_squares(tmp_path / "a.out")

    # It asks for no C++ library, so a program's older one is no obstacle.
    assert "libstdc++" not in run("readelf", "--dynamic", library)
    (tmp_path / "empty.c").write_text("int main() {}")
    opened = map(Path, run("cc", "empty.c", *flags("baton"), "-Wl,--trace").split())
    assert {file.name for file in opened if file.name.startswith("libbaton")} == {"libbaton.a"}
