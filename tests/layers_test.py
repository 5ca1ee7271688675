"""Checks that scripts/layers accepts the source tree and rejects each kind of forbidden include."""
import subprocess
import sys
from pathlib import Path

import pytest

LAYERS = Path(__file__).resolve().parents[1] / "scripts/layers"
HEADERS = ["src/common/error.h", "src/engine/engine.h", "src/engine/transport.h",
           "src/ofi/transport.h", "src/plugin/worker.h", "src/tuner/table/table.h",
           "src/tuner/tuner.h", "include/nccl/abi.h", "include/tracing_impl/events.h",
           "include/tracing_impl/selected.h.in", "tests/gpu/stand_in.h"]


def run_layers(*arguments):
    return subprocess.run([sys.executable, LAYERS, *arguments], capture_output=True, text=True,
                          timeout=60)


def check(tree, file, directive):
    """Runs scripts/layers on a tree of empty HEADERS and one file with the directive on line 2."""
    contents = {**dict.fromkeys(HEADERS, ""), file: f"#include <vector>\n{directive}\n"}
    for name, text in contents.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    return run_layers(tree)


def test_the_source_tree_passes():
    result = run_layers()
    assert (result.returncode, result.stderr) == (0, "")


def test_libfabric_in_the_engine_is_rejected_with_file_line_header_and_remedy(tmp_path):
    result = check(tmp_path, "src/engine/p2p/sender.cpp", "#include <rdma/fabric.h>")
    assert result.returncode == 1
    assert result.stderr == (
        "src/engine/p2p/sender.cpp:2: <rdma/fabric.h> is not allowed in engine; move the code to a "
        "module that may use the header, or add the header to engine's list in scripts/layers\n")


@pytest.mark.parametrize("module, header", [
    ("engine", '"engine/transport.h"'),
    ("engine", '"common/error.h"'),
    ("engine", '"tracing_impl/selected.h"'),
    ("ofi", "<rdma/fabric.h>"),
    ("ofi", '"engine/transport.h"'),
    ("tool", '"tuner/table/table.h"'),
    ("tool", '"tracing_impl/events.h"'),
])
def test_a_header_on_the_modules_list_is_accepted(tmp_path, module, header):
    result = check(tmp_path, f"src/{module}/new.cpp", f"#include {header}  // A comment.")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("folder, header", [
    ("src/engine", '"ofi/transport.h"'),
    ("src/engine", '"nccl/abi.h"'),
    ("src/engine", "<unistd.h>"),
    ("src/common", '"engine/transport.h"'),
    ("src/gpu", '"ofi/transport.h"'),
    ("src/topology", "<rdma/fabric.h>"),
    ("src/ofi", '"engine/engine.h"'),
    ("src/tuner", '"plugin/worker.h"'),
    ("src/tool", '"engine/transport.h"'),
    ("src/tool", '"plugin/worker.h"'),
    ("include/tracing_impl", '"engine/engine.h"'),
])
def test_a_header_that_is_not_on_the_modules_list_is_rejected(tmp_path, folder, header):
    result = check(tmp_path, f"{folder}/new.h", f"#include {header}")
    assert result.returncode == 1
    assert result.stderr.startswith(f"{folder}/new.h:2: {header} is not allowed in ")


@pytest.mark.parametrize("directive, reason", [
    ('#include "../ofi/transport.h"', "is a relative or absolute path"),
    ('#include "common/../ofi/transport.h"', "is a relative or absolute path"),
    ("#include </usr/include/rdma/fabric.h>", "is a relative or absolute path"),
    ('#include "transport.h"', "is not a path from src/ or include/"),
    ('#include "gpu/stand_in.h"', "is not a path from src/ or include/"),
    ('#include "rdma/fabric.h"', "is not a path from src/ or include/"),
    ("#include <ofi/transport.h>", "is Weft's own header"),
    ("# include <rdma/fabric.h>", "is not allowed"),
    ("\t#include<rdma/fabric.h>", "is not allowed"),
    ("/* a */ #/* b */include /* c */ <rdma/fabric.h>", "is not allowed"),
    ("#include \\\n  <rdma/fabric.h>", "is not allowed"),
    ("#include_next <rdma/fabric.h>", "is not allowed"),
    ("#include FABRIC_HEADER", "cannot be checked"),
])
def test_an_unusual_spelling_does_not_get_a_header_into_the_engine(tmp_path, directive, reason):
    result = check(tmp_path, "src/engine/new.cpp", directive)
    assert result.returncode == 1
    assert result.stderr.startswith("src/engine/new.cpp:") and reason in result.stderr


@pytest.mark.parametrize("file", ["src/extra/new.cpp", "include/extra/new.h", "src/new.cpp"])
def test_a_file_outside_every_known_module_is_rejected(tmp_path, file):
    result = check(tmp_path, file, "")
    assert result.returncode == 1
    assert result.stderr.startswith(f"{file}:1: ") and "is not a module" in result.stderr


def test_a_folder_with_no_sources_is_an_error_rather_than_a_pass(tmp_path):
    result = run_layers(tmp_path)
    assert result.returncode == 2 and "has no sources" in result.stderr
