"""Builds a user's program against each form of the library, outside the checkout."""

import json
import os
import re
import shutil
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
CMAKE_LISTS = """
cmake_minimum_required(VERSION 4.4)
project(app LANGUAGES {languages})
{find_baton}
foreach(source {sources})
  get_filename_component(name ${{source}} NAME_WE)
  add_executable(${{name}} ${{source}})
  target_link_libraries(${{name}} PRIVATE baton::baton)
endforeach()
"""
FIND_PACKAGE = "find_package(baton 0.1 REQUIRED)"
README_PROGRAMS = ["producer.cu", "consumer.cu"]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


@pytest.fixture
def run(tmp_path):
    (tmp_path / "app.cpp").write_text(PROGRAM)
    listings = re.findall(r"```cuda\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    for name, listing in zip(README_PROGRAMS, listings, strict=False):
        (tmp_path / name).write_text(listing)

    def run(*command, **variables):
        options = {"cwd": tmp_path, "env": os.environ | variables, "timeout": 1200}
        return subprocess.check_output(command, text=True, **options)

    return run


@pytest.fixture(scope="module")
def installed(programs, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("usr")
    subprocess.run(["cmake", "--install", programs.parent, "--prefix", prefix], check=True)
    return prefix


def build_with_cmake(run, folder, find_baton, prefix="", languages="CXX", sources=("app.cpp",)):
    lists = CMAKE_LISTS.format(
        languages=languages, find_baton=find_baton, sources=" ".join(sources)
    )
    (folder / "CMakeLists.txt").write_text(lists)
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")


def pkg_config_flags(run, prefix):
    (description,) = prefix.rglob("baton.pc")
    folder = str(description.parent)
    return run("pkg-config", "--cflags", "--libs", "baton", PKG_CONFIG_PATH=folder).split()


@pytest.mark.parametrize("form", ["install", "deb"])
def test_an_installation_serves_cmake_pkg_config_and_an_operator(
    run, tmp_path, programs, installed, form
):
    prefix = installed
    if form == "deb":
        prefix = tmp_path / "usr"
        run("cpack", "--config", programs.parent / "CPackConfig.cmake")
        (package,) = tmp_path.glob("baton_*.deb")
        assert "libstdc++" in run("dpkg-deb", "--field", package, "Depends")
        run("dpkg-deb", "--extract", package, ".")

    build_with_cmake(run, tmp_path, FIND_PACKAGE, prefix)
    assert run("build/app") == "42"
    run("c++", "-std=c++20", "app.cpp", *pkg_config_flags(run, prefix))
    assert run("./a.out") == "42"

    assert json.loads(run(prefix / "bin/baton", "run", "--jobs=9", "--json"))["verified"] == 9
    for file in ("bin/baton-service", "share/man/man1/baton.1", "lib/systemd/system/baton@.target"):
        assert (prefix / file).is_file()


@needs_nvcc
@pytest.mark.parametrize("languages", ["CXX CUDA", "CUDA"])
def test_the_readme_programs_build_with_find_package(run, tmp_path, installed, languages):
    build_with_cmake(run, tmp_path, FIND_PACKAGE, installed, languages, README_PROGRAMS)


@needs_nvcc
def test_nvcc_takes_the_flags_of_pkg_config(run, installed):
    for source in [*README_PROGRAMS, "app.cpp"]:
        run("nvcc", "-std=c++20", source, *pkg_config_flags(run, installed))
    assert run("./a.out") == "42"


def test_fetch_content_builds_it_from_a_git_url(run, tmp_path):
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD")
    lines = f"""
    include(FetchContent)
    FetchContent_Declare(baton GIT_REPOSITORY {ROOT.as_uri()} GIT_TAG {commit})
    FetchContent_MakeAvailable(baton)
    """
    if shutil.which("nvcc"):
        # CUDA comes second, so that Baton is also configured for a project that lacks it.
        sources = ["app.cpp", *README_PROGRAMS]
        build_with_cmake(run, tmp_path, lines + "enable_language(CUDA)", sources=sources)
    else:
        build_with_cmake(run, tmp_path, lines)
    assert run("build/app") == "42"
