"""Tests the alert rules and the dashboard in examples/monitoring on the series that weft prints."""
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from commands import SOURCE, run
from stats_documents import (communicator, device, document, efa, merge, pending, process, rail,
                             samples, silent_process, traffic)

EXAMPLES = SOURCE / "examples/monitoring"
MINUTES = 20

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


def host_with(**changes):
    return document(process(devices=[device(**changes)]))


def host_with_nic(**changes):
    return host_with(rails=[rail(efa=efa(**changes))])


def series_of(scratch, after_a_minute):
    """Returns promtool's input series for a host whose counters rise from zero at a steady rate."""
    series = samples(merge(scratch, [after_a_minute], "--prometheus"))
    return [{"series": name,
             "values": (f"0+{value:f}x{MINUTES}" if re.match(r"\w+_(total|bucket|sum|count){", name)
                        else f"{value:f}+0x{MINUTES}")}
            for name, value in series.items()]


def file_age(seconds_per_minute):
    return {"series": 'node_textfile_mtime_seconds{file="/var/lib/node_exporter/weft.prom"}',
            "values": f"0+{seconds_per_minute}x{MINUTES}"}


def check(scratch, cases):
    """Runs promtool on cases that are pairs of input series and the results of expressions.

    Each expression must give one sample of the value 1 for each set of labels in its list.
    """
    tests = [{"interval": "1m", "input_series": series,
              "promql_expr_test": [{"expr": expression, "eval_time": f"{MINUTES}m",
                                    "exp_samples": [{"labels": one, "value": 1} for one in labels]}
                                   for expression, labels in expected.items()]}
             for series, expected in cases]
    # JSON is a form of YAML.
    (scratch / "tests.yml").write_text(json.dumps(
        {"rule_files": [str(EXAMPLES / "alerts.yml")], "tests": tests}))
    assert "SUCCESS" in run(["promtool", "test", "rules", scratch / "tests.yml"])


def test_each_alert_fires_for_its_fault_alone_and_none_for_a_healthy_host(scratch):
    faults = {
        "WeftProcessNotAnswering": document(silent_process()),
        "WeftDeviceStuck": host_with(stuck=True),
        "WeftConnectionFailed": host_with(failed_connections=1),
        "WeftJobStalled": host_with(pending=[pending(stalled_s=400)]),
        "WeftRailOut": host_with(rails=[rail(state="out")]),
        "WeftRailSlow": host_with(rails=[rail(state="slow")]),
        "WeftRailFailsRepeatedly": host_with(rails=[rail(failovers=1)]),
        "WeftEfaNotAnswering": host_with_nic(answered=False),
        "WeftEfaRetransmits": host_with_nic(tx_pkts=10**6, retrans_pkts=20000),
        "WeftEfaDrops": host_with_nic(rx_drops=10000),
        "WeftProcessesUnreadable": document(process(), unreadable_pids=[8]),
    }
    with ThreadPoolExecutor(6) as pool:
        inputs = dict(zip(faults, pool.map(lambda host: series_of(scratch, host), faults.values())))
    inputs["WeftMetricsStale"] = [file_age(0)]
    assert set(inputs) == set(re.findall(r"alert: (\w+)", (EXAMPLES / "alerts.yml").read_text()))
    healthy = [host_with(pending=[pending(stalled_s=30)]),
               host_with_nic(tx_pkts=10**6, retrans_pkts=100, rx_drops=10),
               host_with_nic(tx_pkts=10, retrans_pkts=5)]
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    check(scratch,
          [(series, {firing: [f'{{alertname="{name}"}}']}) for name, series in inputs.items()] +
          [([*series_of(scratch, host), file_age(60)], {firing: []}) for host in healthy])


def test_every_panel_of_the_dashboard_has_data_for_a_chosen_job_and_host(scratch):
    host = document(process(communicators=[communicator(collectives=5)],
                            devices=[device(rails=[rail(state="slow", **traffic(8))])]))
    panels = json.loads((EXAMPLES / "dashboard.json").read_text())["panels"]
    variables = {"$weft_job": "812", "$host": "node1", "$__rate_interval": "5m"}
    queries = [re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
               for panel in panels for target in panel["targets"]]
    assert len(queries) > 10
    check(scratch, [(series_of(scratch, host), {f"count({query})": ["{}"] for query in queries})])
