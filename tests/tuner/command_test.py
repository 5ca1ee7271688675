"""Tests of `weft tune` on synthetic logs, and on published ones in the folder NCCL_TESTS_LOGS."""
import json
import os
import random
import re
from collections import Counter
from pathlib import Path

import pytest

import synthetic
from commands import run
from host import VERSIONS, Communicator

TIMES = {1024: 100, 2048: 200}
READ = "allreduce, 16 ranks on 2 nodes, float sum, 2 sizes from 1K (100.00 us) to 2K (200.00 us); "
FORCED = "NCCL_ALGO=Tree NCCL_PROTO=LL"


def tune(*words, status=0):
    return run(["./weft", "tune", *words], status)


def read(scratch, text, *flags):
    (scratch / "log").write_bytes(text.encode())
    return [line.split(": ", 1)[1] for line in tune("runs", scratch / "log", *flags).splitlines()]


def log_of(scratch, default, forced):
    """Writes a log of runs with NCCL's own choice, and runs with tree/ll forced.

    `default` and `forced` each have a dictionary for every run, of times by message size.
    """
    log = scratch / "synthetic.log"
    log.write_text("".join(f"# weft tune: {variables}\n" + synthetic.text(times)
                           for variables, runs in (("", default), (FORCED, forced))
                           for times in runs))
    return log


def repeats(times, spread=0.001):
    return [{size: time * (1 + spread * step) for size, time in times.items()}
            for step in range(-2, 3)]


def rules_in(table):
    return [line for line in table.read_text().splitlines() if not line.startswith("#")]


def test_a_synthetic_sweep_becomes_a_table_that_every_version_follows(scratch):
    programs = scratch / "it's synthetic"
    programs.mkdir()
    for program in ("all_reduce_perf", "all_gather_perf"):
        (programs / program).symlink_to(synthetic.__file__)
    script, log, table = scratch / "sweep.sh", scratch / "synthetic.log", scratch / "table.csv"
    script.write_text(tune("sweep", "--launcher", f"env SYNTHETIC_COUNTER={scratch}/counter",
                           "--tests", programs, "--collectives", "all_reduce,AllGather",
                           "--repeats", 5))
    log.write_text(run(["sh", script]))
    report = tune("table", log, "-o", table)
    assert "allreduce with nvls_tree/simple: it failed to run" in report, report
    announced = re.findall(r"# weft tune: all_reduce_perf .*NCCL_ALGO=(\w+)", log.read_text())
    assert Counter(announced) == {"Ring": 15, "Tree": 15, "NVLSTree": 1}
    assert "allgather with pat/simple: it found wrong values" in report, report
    gain = float(re.search(r" 1K .* tree/ll +\S+ +(\S+)% .* kept", report)[1])
    assert abs(gain - 79) < 0.5, report
    assert re.search(r"fingerprint \w+", report)[0] in tune("check", table)

    for version in VERSIONS:
        with Communicator(table, version) as tuner:
            # Version 2 of the tuner's interface cannot tell whether NCCL allows LL128, so under
            # that version the LL128 rule is not applied.
            middle = "ring/ll128" if version > 2 else None
            assert ([tuner.choose("allreduce", size)[0]
                     for size in (8, 1024, 5000, 1 << 18, 1 << 28)] ==
                    [None, "tree/ll", "tree/ll", middle, None])
            assert tuner.choose("allgather", 1024)[0] == (middle or "ring/ll")
            if version > 2:
                assert tuner.choose("allreduce", 1024, ["tree/ll", "ring/ll128"])[0] == "ring/ll"
            for size in (int(1.1**n) for n in range(60, 230)):
                choice = tuner.choose("allreduce", size)[0] or "ring/simple"
                untuned = synthetic.model_time("ring/simple", size)
                assert synthetic.model_time(choice, size) < 1.01 * untuned, (size, choice)
        with Communicator(table, version, ranks=32, nodes=4) as larger:
            assert larger.choose("allreduce", 1024) == (None, 0)


def test_a_default_sweep_tries_only_plausible_choices():
    def tried(*flags):
        return set(re.findall(r"forced \w+ (\w+) NCCL_ALGO=(\w+) NCCL_PROTO=(\w+)",
                              tune("sweep", *flags)))

    across, alone = tried("--launcher", "srun"), tried("-g", 8)
    assert {algorithm for _, algorithm, _ in across} == {"Ring", "Tree", "NVLSTree", "PAT"}
    assert {algorithm for _, algorithm, _ in alone} == {"Ring", "Tree", "NVLS"}
    assert all((size == "64M") == (protocol == "ll") for size, _, protocol in across)
    assert (tried("--launcher", "srun", "--algorithms", "nvls,ring", "--protocols", "ll") ==
            {("1G", "Ring", "ll")})


def test_a_few_measured_sizes_of_job_give_rules_for_the_nodes_between_them(scratch):
    # Tree/ll wins at 1K in every job. At 1M it takes half of NCCL's time on 4 nodes, and twice that
    # time on 16 and 64, so it breaks even on 8.
    log = scratch / "log"
    log.write_text("".join(
        f"# weft tune: {variables}\n" + synthetic.text(times, hosts=nodes)
        for nodes, at_1m in [(1, 50), (4, 50), (16, 200), (64, 200)]
        for variables, runs in [("", {1024: 100, 1 << 20: 100}),
                                (FORCED, {1024: 50, 1 << 20: at_1m})]
        for times in repeats(runs)))
    tune("table", log, "-o", scratch / "table")
    for nodes, expected in [(1, "yy"), (2, "nn"), (4, "yy"), (6, "yy"), (10, "yn"), (16, "yn"),
                            (40, "yn"), (64, "yn"), (65, "nn")]:
        with Communicator(scratch / "table", 6, 8 * nodes, nodes) as tuner:
            chosen = "".join("ny"[bool(tuner.choose("allreduce", size)[0])]
                             for size in (1024, 1 << 20))
        assert (nodes, chosen) == (nodes, expected)
    with Communicator(scratch / "table", 6, 16, 16) as tuner:
        assert tuner.choose("allreduce", 1024) == (None, 0)


def test_a_sweep_stops_if_nccls_own_choice_fails(scratch):
    (scratch / "sweep.sh").write_text(tune("sweep", "--launcher", "false"))
    output = run(["sh", scratch / "sweep.sh"], 1)
    assert output.count("# weft tune:") == 1
    assert "check --launcher" in output, output


def test_only_wins_beyond_the_noise_and_the_least_gain_are_kept(scratch):
    forced = repeats({1024: 50, 2048: 98, 4096: 120})
    for times, noisy in zip(forced, (50, 60, 80, 95, 99)):
        times[8192] = noisy
    forced[0][1024] = 5000  # One disturbed run must not hide a win.
    log = log_of(scratch, repeats(dict.fromkeys(forced[0], 100)), forced)
    report = tune("table", log, "-o", scratch / "table")
    assert (re.findall(r"%  ([a-z].*)", report) ==
            ["kept", "below --min-gain", "no faster", "within the noise"])
    assert rules_in(scratch / "table") == ["allreduce,1024,1448,tree,ll,-1,2,16,1,-1"]
    assert tune("table", log, "--min-gain", 1).count("kept") == 2


def test_noise_alone_seldom_makes_a_rule(scratch):
    dice = random.Random(1)
    runs = [{1024 * n: dice.gauss(100, 5) for n in range(1, 1001)} for _ in range(14)]
    report = tune("table", log_of(scratch, runs[:7], runs[7:]), "--min-gain", 0)
    assert report.count("tree/ll") == 1000
    assert report.count("kept") <= 4, report


def test_copied_runs_and_too_few_runs_make_no_table(scratch):
    log = log_of(scratch, repeats(TIMES), [{1024: 10, 2048: 10}] * 5)
    report = tune("table", log, "-o", scratch / "table", status=1)
    assert "it is a copy of" in report and "tree/ll has 1 of the 3 usable runs" in report, report
    assert not (scratch / "table").exists()


def test_one_wrong_value_bars_a_choice(scratch):
    log = log_of(scratch, repeats(TIMES), repeats({1024: 10}))
    log.write_text(log.read_text() + f"# weft tune: {FORCED}\n" + synthetic.text(TIMES, wrong=1))
    assert "tree/ll is barred" in tune("table", log, status=1)


def test_runs_of_different_types_are_not_compared(scratch):
    log = log_of(scratch, repeats(TIMES), repeats({1024: 10}))
    log.write_text(log.read_text() + synthetic.text({1024: 7}, kind="half"))
    assert "measured half sum" in tune("table", log, status=1)


def test_a_file_is_replaced_only_when_asked(scratch):
    log, table = log_of(scratch, repeats(TIMES), repeats({1024: 10})), scratch / "table"
    table.write_text("# Mine\n")
    assert "give --force" in tune("table", log, "-o", table, status=1)
    assert table.read_text() == "# Mine\n"
    assert "not a regular file" in tune("table", log, "-o", scratch, "--force", status=1)
    assert "cannot write" in tune("table", log, "-o", scratch / "absent/table", status=1)
    tune("table", log, "-o", table, "--force")
    assert rules_in(table) == ["allreduce,1024,1024,tree,ll,-1,2,16,1,-1"]
    assert sorted(scratch.iterdir()) == [log, table]


def test_every_layout_of_a_log_reads_the_same(scratch):
    new, chatter = synthetic.text(TIMES), "host0:7:9 [0] NCCL INFO Channel 00 : 0 1 2 3 4\n"
    layouts = [new, synthetic.text(TIMES, old=True), synthetic.report(TIMES),
               synthetic.text(TIMES, cut_in=chatter), "\ufeff" + new.replace("\n", "\r\n"),
               re.sub("(?m)^", "[1,0]<stdout>:", new), re.sub("(?m)^", " 0: ", new),
               '{"job": 1}\n' + new]
    for text in layouts:
        assert read(scratch, text, "--collective", "allreduce") == [READ + "NCCL's own choice"]


def test_columns_that_come_and_go_do_not_shift_the_times(scratch):
    old = synthetic.text(TIMES, old=True)
    without_operator = old.replace(" redop", "").replace(" sum", "")
    with_root = old.replace(" redop", " root").replace(" sum", " 3")
    for text in (without_operator, with_root):
        assert (read(scratch, text, "--collective", "allreduce") ==
                [READ.replace(" sum", "") + "NCCL's own choice"])
    per_iteration = synthetic.text(TIMES).replace("#wrong", "#wrong i_min i_max i_p99 i_cv%")
    per_iteration = re.sub(r"(\.\d\d  0)(?!\.)", r"\1  90.00  0.01  0.01  1.00", per_iteration)
    assert read(scratch, per_iteration) == [READ + "NCCL's own choice"]


def test_what_was_forced_is_found_wherever_a_log_says_it(scratch):
    new = synthetic.text(TIMES)
    logged = "".join(f"host0:7:9 [0] NCCL INFO {variable.replace('=', ' set by environment to ')}\n"
                     for variable in FORCED.split())
    for text in (f"# weft tune: {FORCED}\n{new}", synthetic.text(TIMES, cut_in=logged),
                 f"+ env {FORCED} \\\n  ./all_reduce_perf\n./all_reduce_perf: a warning\n{new}",
                 synthetic.report(TIMES, *FORCED.split()),
                 synthetic.report(TIMES, "NCCL_ALGO=ring;allreduce:tree",
                                  "NCCL_PROTO=^LL128,simple")):
        assert read(scratch, text) == [READ + "tree/ll"]


# Ways in which shells, launchers and job descriptions print that NAME is VALUE.
ASSIGNMENTS = ["NAME=VALUE", "export NAME=VALUE", "+ export NAME=VALUE\n+ NAME=VALUE",
               "++ NAME='VALUE'", 'declare -x NAME="VALUE"', "setenv NAME VALUE", "NAME: VALUE",
               "NAME = VALUE", '  "NAME": "VALUE",', "[1,0]<stdout>:NAME=VALUE", " 3: NAME=VALUE",
               "SINGULARITYENV_NAME=VALUE", "+ NAME=VALUE\n+ export NAME",
               "--export=ALL,NAME=VALUE,A=1", "-genv NAME VALUE",
               "--mca mca_base_env_list 'A=1;NAME=VALUE;B=2'", "docker -eNAME=VALUE",
               "\x1b[32mNAME\x1b[0m=VALUE\x1b[K", "b'A=1\\nNAME=VALUE\\n'", "A=unset NAME=VALUE",
               "h:7:9 [0] NCCL INFO comm 0x1 h:8:9 [1] NCCL INFO NAME set by environment to VALUE",
               "h:7:9 [0] NCCL INFO NAME set by environment to VALUE"]


def printed(form, **variables):
    return "".join(form.replace("NAME", name).replace("VALUE", value) + "\n"
                   for name, value in variables.items())


def test_a_forced_choice_or_a_tuner_is_found_however_it_was_printed(scratch):
    for form in ASSIGNMENTS:
        logs = {}
        for command in ("", "+ mpirun -n 16 ./all_reduce_perf -b 1K\n"):
            for variables, ending in [
                    ({"NCCL_ALGO": "Tree", "NCCL_PROTO": "LL"}, "; tree/ll"),
                    ({"NCCL_TUNER_PLUGIN": "/a/b"}, "left out: it ran with NCCL_TUNER_PLUGIN=/a/b"),
                    ({"WEFT_TUNER_FILE": "/a/b"}, "left out: it ran with WEFT_TUNER_FILE=/a/b")]:
                log = scratch / str(len(logs))
                log.write_text(printed(form, **variables) + command +
                               synthetic.text({1024: 10 + len(logs)}))
                logs[log] = ending
        lines = tune("runs", *logs).splitlines()
        assert len(lines) == len(logs), (form, lines)
        assert all(map(str.endswith, lines, logs.values())), (form, lines)


def test_a_run_with_a_tuner_in_nccls_log_is_left_out(scratch):
    new = synthetic.text(TIMES)
    for message in ("Using tuner plugin: 'other'", "TUNER/Plugin: Using other (v4)",
                    "TUNER/Plugin: Using tuner plugin other",
                    "TUNER/Plugin: Closing tuner: 'other'",
                    "TUNER/Plugin: Plugin name set by env to other",
                    "Successfully loaded external tuner plugin other", "TUNER/Weft default table"):
        logged = f"h:7:9 [0] NCCL INFO {message}\n"
        for text in (logged + new, synthetic.text(TIMES, cut_in=logged), new + logged,
                     f"# weft tune:\n{logged}{new}"):
            assert "left out: it ran with a tuner" in read(scratch, text)[0], text
    for message in ("TUNER/Plugin: Could not find: libnccl-tuner.so. Using internal tuner plugin.",
                    "TUNER/Plugin: Using internal tuner plugin.",
                    "NCCL_TUNER_PLUGIN set by environment to none"):
        assert read(scratch, f"h:7:9 [0] NCCL INFO {message}\n{new}") == [
            READ + "NCCL's own choice"]


def test_a_variable_holds_for_as_many_runs_as_the_shell_would_keep_it(scratch):
    first, second = synthetic.text(TIMES), synthetic.text({1024: 7})
    command, stale = "+ ./all_reduce_perf\n", "left out: NCCL_ALGO was set for an earlier run"
    for before, between, later in [
        (f"+ export {FORCED}\n", "", "tree/ll"),
        (f"+ export {FORCED}\n", "+ NCCL_PROTO=Simple\n+ echo\n", "tree/simple"),
        (f"+ export {FORCED}\n", "+ unset NCCL_ALGO NCCL_PROTO\n", "NCCL's own choice"),
        (f"+ NCCL_ALGO=Tree\n+ NCCL_PROTO=LL\n{command}", command, "NCCL's own choice"),
        (f"{FORCED} mpirun -x NCCL_ALGO -x NCCL_PROTO ./all_reduce_perf\n", "", stale),
        (f"+ set -a\n+ NCCL_ALGO=Tree\n+ NCCL_PROTO=LL\n{command}", command, stale),
        (printed(ASSIGNMENTS[-1], NCCL_ALGO="Tree", NCCL_PROTO="LL"), "", stale),
        (f"export {FORCED}\n", "# unset NCCL_ALGO NCCL_PROTO\n", "tree/ll"),
        (f"export {FORCED}\n", "+ for NCCL_ALGO in Ring\n+ export NCCL_ALGO\n",
         "left out: the log"),
        (f"export {FORCED}\n", "NCCL_ALGO=None NCCL_PROTO: not set\n", "NCCL's own choice"),
        (f"export {FORCED}\n", "# weft tune:\n", "left out: NCCL_ALGO='Tree'"),
        (f"{FORCED}\n", "", stale),
        (f"{FORCED}\n", "# weft tune:\n", "NCCL's own choice"),
    ]:
        found = read(scratch, before + first + between + second)
        assert found[0] == READ + "tree/ll" and f"; {later}" in found[1], (before, between, found)


def test_a_run_is_left_out_if_the_log_leaves_open_what_was_forced(scratch):
    new, forced = synthetic.text(TIMES), f"Running {FORCED} ./all_reduce_perf\n"
    for text, reason in [(f"mpirun -x NCCL_ALGO ./all_reduce_perf\n{new}", "without its value"),
                         (f"NCCL_ALGO= Tree\n{new}", "without its value"),
                         (f"NCCL_ALGO:\n  value: Tree\n{new}", "without its value"),
                         (f"Namespace(nccl_algo='Tree')\n{new}", "leave 3 choices"),
                         (f"{forced}./all_reduce_perf\n{new}", "differs between two commands"),
                         (new + forced, "shown only after the runs")]:
        line, = read(scratch, text)
        assert reason in line.partition("left out: ")[2], (text, line)


def test_a_pasted_table_is_read_when_flags_give_what_it_lacks(scratch):
    whole = synthetic.text(TIMES)
    table = whole[whole.index("# size"):]
    rows = "".join(table.splitlines(keepends=True)[1:-1])
    flags = "--collective", "allreduce", "--ranks", 16, "--nodes", 2
    for text in (table, table[:table.index("# Out")], rows, re.sub("(?m)^", "0: ", rows),
                 rows.replace(" ", "\xa0"), re.sub("(?m)^| +", "|", rows)):
        assert read(scratch, f"Results:\n```\n{text}```\n", *flags) == [READ + "NCCL's own choice"]
        assert "give --ranks and --nodes" in read(scratch, text)[0]
        found = read(scratch, f"{text}{text}# weft tune: {FORCED}\n{text}", *flags)
        assert "a copy of" in found[1] and found[2] == READ + "tree/ll", found
    assert read(scratch, whole[whole.index("#  Rank"):], *flags[:2]) == [READ + "NCCL's own choice"]
    assert "is damaged" in read(scratch, rows[:-30], *flags)[0]


def test_a_site_may_limit_nccls_choice_and_join_hosts_into_one_node(scratch):
    logged = ("h:7:9 [0] NCCL INFO NCCL_PROTO set by environment to simple\n"
              "h:7:9 [0] NCCL INFO comm 0x1 rank 0 nRanks 16 nNodes 1 localRanks 16\n")
    text = "# weft tune:\n" + synthetic.text(TIMES, cut_in=logged) + synthetic.text({1024: 7})
    first, second = read(scratch, text)
    assert first == READ.replace("2 nodes", "1 node") + "NCCL's own choice"
    assert "16 ranks on 1 node" in second, second


def test_a_run_that_cannot_be_trusted_is_left_out_with_its_reason(scratch):
    new = synthetic.text(TIMES)
    reasons = {new[:new.index("# Out")]: "cut short",
               synthetic.report(TIMES)[:-30]: "failed to run",
               new.replace("198.00", "1"): "is damaged",
               new.replace("Rank  1 ", "Rank  0 "): "built without MPI",
               new.replace("agg iters: 1", "agg iters: 4"): "grouped operations",
               new.replace(" time ", " cputime "): "timed the CPU",
               synthetic.text(TIMES, "alltoall_perf"): "no say in alltoall_perf",
               synthetic.text(TIMES, old=True): "give --collective",
               synthetic.report(TIMES, "NCCL_ALGO=Tree"): "leave 3 choices",
               synthetic.report(TIMES, "NCCL_TUNER_PLUGIN=other"): "NCCL_TUNER_PLUGIN=other"}
    for text, reason in reasons.items():
        line, = read(scratch, text)
        assert reason in line.partition("left out: ")[2], (reason, line)


def test_mistakes_in_using_weft_tune_are_explained(scratch):
    (scratch / "notes").write_text("Nothing here\n")
    (scratch / "other").write_text('{"a": 1}\n')
    for words, status, message in (
            ([], 2, "subcommand is required"), (["sweep"], 1, "give --launcher"),
            (["sweep", "--repeats", 2], 2, "from 3 to 100"), (["sweep", "-b", "x"], 2, "64K"),
            (["sweep", "-g", 8, "-b", "2G"], 1, "-b 2G is above -e 1G"),
            (["sweep", "--protocols", "ll,fast"], 2, "'fast' is none of ll, ll128, simple"),
            (["sweep", "-g", 8, "--algorithms", "tree"], 1, "allgather has none of those"),
            (["runs", scratch / "notes"], 1, "no run of nccl-tests is in it"),
            (["runs", scratch / "notes", "--ranks", 16], 2, "requires --nodes"),
            (["runs", scratch / "notes", "--ranks", 2, "--nodes", 4], 1, "--nodes 4 is above"),
            (["runs", scratch / "other"], 1, "not a report of nccl-tests"),
            (["check", scratch / "notes"], 1, "notes:1: collective_type is 'Nothing here'")):
        output = tune(*words, status=status)
        assert message in output, output


def plainly_read(path):
    """Returns each run's ranks and times. This independent reader copes only with whole rows."""
    text = path.read_text()
    if path.suffix == ".json":
        report = json.loads(text)
        return [(report["config"]["ngpus"] * len(report["config"]["devices"]),
                 [(row["out_of_place"]["time"] + row["in_place"]["time"]) / 2
                  for row in report["results"]])]
    root, result = r"(?: +-?\d+(?=(?: +\S+){8}))?", r" +(\S+)(?: +\S+){3}"
    row = r"\b[1-9]\d* +\d+ +float +[a-z]+" + root + result * 2
    parts = [part.split("Out of bounds")[0] for part in text.split("nThread ")[1:]]
    return [(len(re.findall(r"Rank +\d.* Pid ", part)),
             [(float(a) + float(b)) / 2 for a, b in re.findall(row, part)]) for part in parts]


def test_published_logs_are_read_correctly():
    if not os.environ.get("NCCL_TESTS_LOGS"):
        pytest.skip("NCCL_TESTS_LOGS does not name a folder of published logs")
    folder = Path(os.environ["NCCL_TESTS_LOGS"])
    logs = [*folder.glob("*.log"), *folder.glob("*.json")]
    assert logs, f"{folder} has no logs"
    for log in logs:
        lines, runs = tune("runs", log, "--collective", "allreduce").splitlines(), plainly_read(log)
        assert len(lines) == len(runs)
        for line, (ranks, times) in zip(lines, runs):
            expected = (rf", {ranks} ranks .* {len(times)} sizes? from \w+ \({times[0]:.2f} us\) "
                        rf"to \w+ \({times[-1]:.2f} us\); (?!left out: (it|the row) )")
            assert re.search(expected, line), (line, expected)
