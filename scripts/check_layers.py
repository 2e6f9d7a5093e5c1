"""Fails on any include or import that goes against the layers in docs/architecture.md.

usage: check_layers.py FILE...   (paths from the repository's root, which is the current folder)
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SHARED = [
    f"shared/{name}"
    for name in ["include", "util", "os", "protocol", "backend", "memory", "peer", "status"]
]
PRODUCER = [f"producer/{name}" for name in ["include", "jobs", "owner", "send", "weights"]]
CONSUMER = [f"consumer/{name}" for name in ["include", "receive", "weights"]]
PUBLIC = ["shared/include", "producer/include", "consumer/include"]
C_PUBLIC = "c/include"
JOB = [f"{top}/vector_add" for top in ("shared", "producer", "consumer")]
JOB_PUBLIC = [f"{folder}/include" for folder in JOB]

MAY_USE = {
    # Each layer of the library may use those before it. Producers and consumers never meet.
    **{
        layer: stack[: position + 1]
        for stack in (SHARED + PRODUCER, SHARED + CONSUMER)
        for position, layer in enumerate(stack)
    },
    **{f"{top}/include": ["shared/include", f"{top}/include"] for top in ("producer", "consumer")},
    # The built-in job is a second library, and a user of the first like any other.
    **{folder: [*PUBLIC, JOB[0], folder] for folder in JOB},
    **{folder: [*PUBLIC, JOB_PUBLIC[0], folder] for folder in JOB_PUBLIC},
    "cli": [*PUBLIC, *JOB_PUBLIC, "cli"],
    "c": [*PUBLIC, "c"],
    C_PUBLIC: [C_PUBLIC],
    "examples": [*PUBLIC, *JOB_PUBLIC, C_PUBLIC],
    "python": [*PUBLIC, "python"],
}
BASE = ["errors", "_core", "_frameworks", "_lifetime", "_waiting", "_awaitable", "_values"]
MAY_IMPORT = {
    # Each layer of the Python package may use those before it. Those on top never meet.
    **{layer: BASE[: position + 1] for position, layer in enumerate(BASE)},
    **{
        layer: [*BASE, layer]
        for layer in ("_queue", "_pool", "_loader", "_serving", "_tickets", "_weights")
    },
    "ray": [*BASE, "_pool"],
    "ray_transport": [*BASE, "_tickets"],
    "__init__": [*BASE, "_queue", "_pool", "_loader", "_serving", "_tickets", "_weights"],
}
UNRESTRICTED = ("tests", "bench")
SYSTEM_HEADER = re.compile(r"(cuda|nvtx|sys/|linux/|unistd|fcntl|poll).*\.h")


def find(header: str, quoted: bool, includer: Path) -> Path | None:
    """The project's file that an include names, or None for anyone else's."""
    public = map(Path, [*PUBLIC, *JOB_PUBLIC, C_PUBLIC])
    folders = [*([includer.parent] if quoted else []), Path(), *public]
    found = next((folder / header for folder in folders if (folder / header).is_file()), None)
    return found and found.resolve().relative_to(Path.cwd())


def imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """The line and the parts of the absolute name of everything that a module imports."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.parts[1 : -node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ((node.lineno, [*package, *module, alias.name]) for alias in node.names)


def import_faults(file: Path) -> Iterator[str]:
    layer = file.relative_to("python/baton").parts[0].removesuffix(".py")
    if layer not in MAY_IMPORT:
        yield f"{file}: it is in no layer; move it, or add it to {Path(__file__).name}"
        return
    for number, name in imports(file):
        if name[0] == "baton" and ".".join(name[1:2]) not in MAY_IMPORT[layer]:
            yield f"{file}:{number}: baton.{layer} may not import {'.'.join(name[:2])}"


def faults(file: Path) -> Iterator[str]:
    if file.parts[0] in UNRESTRICTED:
        return
    if file.suffix == ".py":
        yield from import_faults(file)
        return
    layer = max((folder for folder in MAY_USE if file.is_relative_to(folder)), key=len, default="")
    if not layer:
        yield f"{file}: it is in no layer; move it, or add its folder to {Path(__file__).name}"
        return
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (include := re.match(r'\s*#\s*include\s*([<"])([^>"]+)', line)):
            continue
        header = find(include[2], include[1] == '"', file)
        if header and not any(header.is_relative_to(folder) for folder in MAY_USE[layer]):
            yield f"{file}:{number}: {layer}/ may not include {header}"
        elif layer == "shared/protocol" and SYSTEM_HEADER.fullmatch(include[2]):
            yield f"{file}:{number}: {layer}/ may use neither CUDA nor system calls"


if __name__ == "__main__":
    sys.exit("\n".join(fault for name in sys.argv[1:] for fault in faults(Path(name))) or 0)
