"""Builds a user's program against each form of the library, outside the checkout."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
#include <unistd.h>
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <iostream>
int main() {
  const std::string name = "user-" + std::to_string(getpid());
  baton::Producer producer{name, {.slot_bytes = 4, .backend = baton::Backend::host}};
  baton::Consumer consumer{name};
  producer.submit(*producer.acquire(nullptr));
  baton::Job job = *consumer.receive(nullptr);
  *job.data<int>() = 42;
  consumer.complete(std::move(job));
  std::cout << *producer.collect(nullptr)->data<int>();
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(app CXX)
{}
add_executable(app app.cpp)
target_link_libraries(app PRIVATE baton::baton)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "app.cpp").write_text(PROGRAM)

    def run(*command, **variables):
        options = {"cwd": tmp_path, "env": os.environ | variables, "timeout": 1200}
        return subprocess.check_output(command, text=True, **options)

    return run


def build_with_cmake(run, folder, lines, *options):
    (folder / "CMakeLists.txt").write_text(PROJECT.format(lines))
    run("cmake", "-B", "build", "-G", "Ninja", *options)
    run("cmake", "--build", "build")
    return run("build/app")


@pytest.mark.parametrize("form", ["install", "deb"])
def test_an_installation_serves_cmake_pkg_config_and_an_operator(run, tmp_path, programs, form):
    prefix = tmp_path / "usr"
    if form == "install":
        run("cmake", "--install", programs.parent, "--prefix", prefix)
    else:
        run("cpack", "--config", programs.parent / "CPackConfig.cmake")
        (package,) = tmp_path.glob("baton_*.deb")
        assert "libstdc++" in run("dpkg-deb", "--field", package, "Depends")
        run("dpkg-deb", "--extract", package, ".")

    found = build_with_cmake(
        run, tmp_path, "find_package(baton 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    assert found == "42"
    (description,) = prefix.rglob("baton.pc")
    flags = run(
        "pkg-config", "--cflags", "--libs", "baton", PKG_CONFIG_PATH=str(description.parent)
    )
    run("c++", "-std=c++20", "app.cpp", *flags.split())
    assert run("./a.out") == "42"

    assert json.loads(run(prefix / "bin/baton", "run", "--jobs=9", "--json"))["verified"] == 9
    for file in ("bin/baton-service", "share/man/man1/baton.1", "lib/systemd/system/baton@.target"):
        assert (prefix / file).is_file()


def test_fetch_content_builds_it_from_a_git_url(run, tmp_path):
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD")
    lines = f"""
    include(FetchContent)
    FetchContent_Declare(baton GIT_REPOSITORY {ROOT.as_uri()} GIT_TAG {commit})
    FetchContent_MakeAvailable(baton)
    """
    assert build_with_cmake(run, tmp_path, lines) == "42"
