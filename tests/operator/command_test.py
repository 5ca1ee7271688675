"""Tests that every subcommand has help with examples, a version, a man page and plain output."""
import os
import pty
import re
import subprocess

from commands import SOURCE, run

COMMANDS = re.findall(r"^  ([a-z]+) ", run(["./weft", "--help"]).split("Examples")[0], re.M)


def on_a_terminal(words, **variables):
    ours, theirs = pty.openpty()
    subprocess.run(["./weft", *words.split()], stdout=theirs, stderr=theirs, timeout=120,
                   env=os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    return shown


def test_each_command_has_examples_and_a_version():
    assert {"doctor", "stats", "top", "tune", "bench"} < set(COMMANDS)
    parts = [["tune", part] for part in ("sweep", "table", "runs", "check", "default")]
    for words in [[], *([name] for name in COMMANDS), *parts]:
        examples = run(["./weft", *words, "--help"]).split("Example")[1]
        assert " ".join(["weft", *words]) in examples, words
        assert re.fullmatch(r"weft \d+\.\d+\.\d+\n", run(["./weft", *words, "--version"]))


def test_the_man_pages_are_current():
    pages = {"-".join(["weft", *words]) + ".1": run(["./weft", *words, "--man"])
             for words in [[], *([name] for name in COMMANDS)]}
    assert sorted(path.name for path in (SOURCE / "man").iterdir()) == sorted(pages)
    for name, page in pages.items():
        assert (SOURCE / "man" / name).read_text() == page, f"write man/{name} again, with --man"


def test_colour_and_progress_are_only_for_a_terminal():
    assert "\033[32mok" in on_a_terminal("doctor --no-gpu")
    assert "\033[3" not in on_a_terminal("doctor --no-gpu", NO_COLOR="1")
    assert "\033" not in run(["./weft", "doctor", "--no-gpu"], TERM="xterm")
    soak = "bench all-reduce -e 8 --soak 2.5"
    assert "1 s: waiting for" in on_a_terminal(soak)
    assert "waiting" not in run(["./weft", *soak.split()], TERM="xterm")


def test_each_message_in_the_troubleshooting_page_is_in_the_source():
    source = "".join(path.read_text() for folder in ("src", "include")
                     for path in (SOURCE / folder).rglob("*.*") if path.suffix in (".h", ".cpp"))
    source = re.sub(r'"\s+"', "", source)
    page = (SOURCE / "docs/troubleshooting.md").read_text()
    messages = re.findall(r"^\| `([^`]+)`", page, re.M)
    assert len(messages) > 20
    assert ([text for text in messages if any(part not in source for part in text.split(" … "))] ==
            [])
