"""Tests of `weft run`, with another plugin installed where a job's script expects aws-ofi-nccl."""
import json
import shutil
from pathlib import Path

import pytest

from commands import run

WEFT = Path("weft").resolve()
FILES = ("weft", "libnccl-net-weft.so", "libnccl-redirect-weft.so")
pytestmark = pytest.mark.skipif("san.so" in run(["readelf", "-d", WEFT]),
                                reason="a sanitizer's runtime must be the first library to load")


@pytest.fixture
def aws(scratch):
    """A folder that has another plugin under each of aws-ofi-nccl's names."""
    for name in ("libnccl-net.so", "libnccl-net-ofi.so"):
        shutil.copy("tests/bench/faulty_plugin.so", scratch / name)
    return scratch


def plugin_of(script, *before):
    """Returns the plugin that NCCL would load after `script`, as `weft doctor` finds it."""
    said = run([*before, "sh", "-ec", f'{script}\nexec "$0" doctor --json --no-gpu', WEFT], None)
    return next(one["detail"] for one in json.loads(said)["findings"] if one["check"] == "plugin")


def test_weft_is_loaded_whatever_the_script_puts_first_or_names(aws):
    for script in (f"export LD_LIBRARY_PATH={aws}:$LD_LIBRARY_PATH",
                   f"export LD_LIBRARY_PATH={aws} NCCL_NET_PLUGIN=ofi NCCL_NET='AWS Libfabric'",
                   f"export NCCL_NET_PLUGIN={aws}/libnccl-net-ofi.so",
                   f"unset NCCL_NET_PLUGIN; export LD_LIBRARY_PATH={aws}",
                   f"export LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH={aws}"):
        assert "is not Weft" in plugin_of(script)
        assert (plugin_of(script, WEFT, "run", "--") ==
                f"NCCL would load {WEFT.parent}/libnccl-net-weft.so")


def test_weft_is_loaded_from_a_folder_with_a_space_and_a_colon_is_refused(aws):
    for folder in (aws / "a b", aws / "a:b"):
        folder.mkdir()
        for file in FILES:
            shutil.copy(file, folder)
    script = f"export LD_LIBRARY_PATH={aws}:$LD_LIBRARY_PATH NCCL_NET_PLUGIN=ofi"
    assert (plugin_of(script, aws / "a b/weft", "run", "--") ==
            f"NCCL would load {aws}/a b/libnccl-net-weft.so")
    assert "no colon" in run([aws / "a:b/weft", "run", "--", "true"], 1)


def test_a_program_still_finds_other_libraries_through_its_own_runpath(scratch):
    shutil.copy("tests/plugin/unloadable_logger.so", scratch / "libprivate.so")
    (scratch / "main.c").write_text(
        '#include <dlfcn.h>\nint main() { return !dlopen("libprivate.so", RTLD_LAZY); }')
    run(["cc", "-o", scratch / "main", scratch / "main.c", "-ldl",
         "-Wl,--enable-new-dtags,-rpath,$ORIGIN"])
    run([WEFT, "run", "--", scratch / "main"])


def test_the_command_gets_its_words_and_gives_its_status():
    words = ["--help", "--", "", "[a,b]", "-x y", "run"]
    assert run([WEFT, "run", "--", "printf", "<%s>", *words]) == "".join(f"<{w}>" for w in words)
    run([WEFT, "run", "--", "sh", "-c", "exit 7"], 7)
    assert "cannot start absent" in run([WEFT, "run", "--", "absent"], 127)
    assert "cannot start /dev/null" in run([WEFT, "run", "--", "/dev/null"], 126)
    for mistake in ([], ["--"], ["true"]):
        assert "after --" in run([WEFT, "run", *mistake], 2)


def test_the_inner_of_two_runs_decides_and_keeps_the_users_preloads(scratch):
    for file in FILES:
        shutil.copy(file, scratch)
    once = run([WEFT, "run", "--", "env"], LD_PRELOAD="libm.so.6")
    assert f"LD_PRELOAD=libm.so.6:{WEFT.parent}/libnccl-redirect-weft.so\n" in once
    nested = [scratch / "weft", "run", "--", WEFT, "run", "--", "env"]
    assert run(nested, LD_PRELOAD="libm.so.6") == once
