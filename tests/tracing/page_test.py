"""Tests of the page that `weft trace --html` writes, on synthetic jobs."""
import json
from collections import defaultdict
from html.parser import HTMLParser

from exports import Export, weft_trace
from synthetic_job import Job, whole_node


class Page(HTMLParser):
    """The elements and the text of a page, by the id of the section that holds them."""

    def __init__(self, path):
        super().__init__()
        self.section, self.open = None, []
        self.elements, self.text = defaultdict(list), defaultdict(str)
        self.feed(path.read_text("ascii"))
        assert self.open == []

    def handle_starttag(self, tag, attributes):
        if tag == "section":
            self.section = dict(attributes)["id"]
        if tag != "meta":
            self.open.append(tag)
        self.elements[self.section].append({"tag": tag} | dict(attributes))

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text[self.section] += data

    def of_class(self, section, name):
        return [one for one in self.elements[section]
                if one.get("class") == name and one["tag"] != "i"]


def page_of(scratch, *arguments):
    weft_trace(*arguments, "--html", scratch / "page.html")
    return Page(scratch / "page.html")


def test_the_page_shows_a_slow_node_in_its_verdict_heat_map_rails_and_timeline(scratch):
    job = Job(scratch, slow=whole_node(2, "in", "out")).ring().ring(message=512 * 1024)
    page = page_of(scratch, *reversed(job.reports()))
    assert "Slow node: node2" in page.text["verdict"]
    cells = [one for one in page.elements["heat-map"] if one.get("class", "").startswith("heat")
             and one["tag"] == "rect"]
    rows, columns = (sorted(float(cell[axis]) for cell in cells) for axis in "yx")
    assert ({(rows.index(float(cell["y"])), columns.index(float(cell["x"]))):
             cell["class"] == "heat0" for cell in cells} ==
            {(0, 1): True, (1, 2): False, (2, 3): False, (3, 0): True})
    assert page.text["rails"].index("nic0: 26.2 MB/s") < page.text["rails"].index("nic0: 131 MB/s")
    assert "ncclAllReduce of 2.00 MiB" in page.text["timeline"]
    assert [len(page.of_class("timeline", name)) for name in ("sending", "call")] == [4, 4]
    assert "ncclAllReduce of 1.00 MiB" in page.text["collectives"]


def test_the_timeline_puts_a_late_call_at_its_time_whatever_the_clocks_say(scratch):
    page = page_of(scratch, *Job(scratch).ring(late_call={1: 54}).reports())
    ticks, calls = ([float(one["d"][1:].split()[0]) for one in page.of_class("timeline", name)]
                    for name in ("tick", "call"))
    assert [round((x - ticks[0]) / (ticks[-1] - ticks[0]), 1) for x in calls] == [0, 0.9, 0, 0]


def test_names_of_hosts_and_files_stay_text_and_the_page_loads_nothing(scratch):
    host = "<img src=x>&lt;'\"\\{}"
    job = Job(scratch, slow=whole_node(2, "in", "out"), name=lambda rank, _: f"{host}{rank}:1")
    reports = job.ring().reports()
    for export in reports:
        export.database.execute("UPDATE NVTX_EVENTS SET jsonText = replace(jsonText, 'nic0', ?)",
                                ["'><script>"])
    reports[0].path = reports[0].path.rename(scratch / "<a href=x>\udcff&amp;.sqlite")
    page = page_of(scratch, *reports)
    assert f"Slow node: {host}2" in page.text["verdict"] and "'><script>" in page.text["rails"]
    assert "<a href=x>?&amp;.sqlite" in page.text["reports"]
    for element in sum(page.elements.values(), []):
        assert element["tag"] not in ("img", "script", "a", "link"), element
        assert not {"src", "href"} & set(element), element
    printed = weft_trace(*reports, "--json", "--html", scratch / "page.html")
    assert json.loads(printed)["causes"][0]["node"] == f"{host}2"


def test_without_nccls_ranges_the_timeline_is_of_the_slowest_transfer(scratch):
    page = page_of(scratch, *Job(scratch, nccl=None).ring().reports())
    assert "Around the slowest transfer" in page.text["timeline"]
    assert len(page.of_class("timeline", "sending")) == 4


def test_a_recording_without_transfers_gives_a_page_that_says_so(scratch):
    only_error = Export(scratch / "report")
    only_error.add("error", 1, None, cause="no <route>")
    page = page_of(scratch, only_error)
    assert "no <route>" in page.text["verdict"] and "heat-map" not in page.text


def test_the_page_never_replaces_a_report_and_a_failed_write_is_an_error(scratch):
    first, second = (export.path for export in Job(scratch, 2).ring().reports())
    for report in (first, first.with_suffix(".db")):
        first = first.rename(report)
        before = report.read_bytes()
        assert "looks like a report" in weft_trace("--html", report, second, status=1)
        assert report.read_bytes() == before
    for path in ("", "-", "--json"):
        assert "needs a file's name" in weft_trace(second, "--html", path, status=1)
    for path, cause in {scratch / "absent/page.html": "No such file", scratch: "Is a directory",
                        "/dev/full": "No space"}.items():
        text = weft_trace(second, "--html", path, status=1)
        assert f"{path} cannot be written ({cause}" in text and "Remedy" in text, text
