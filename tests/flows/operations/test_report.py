import base64
import io
from datetime import UTC, datetime
from html.parser import HTMLParser

import numpy as np
from PIL import Image

from cubeloom.archive.times import Period
from cubeloom.instrument.calibration import nominal_calibration


class Page(HTMLParser):
    def __init__(self, cli, station, *options):
        super().__init__()
        self.path, self.elements, self.text = station.folder / "report.html", [], ""
        code, printed = cli("report", station.root, "-o", self.path, "--overwrite", *options)
        assert code == 0, printed
        self.feed(self.path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def find(self, tag, kind=None):
        found = [attrs for name, attrs in self.elements if name == tag]
        return [attrs for attrs in found if kind in (None, attrs.get("class"))]


def test_the_page_holds_its_own_pictures_and_keeps_every_flag(station, cli):
    station.drop("pass.bin", station.packets()[2:])
    station.process()

    page = Page(cli, station)

    links = [attrs[key] for _, attrs in page.elements for key in ("src", "href") if key in attrs]
    assert all(link.startswith("data:") for link in links)
    assert [each["class"] for each in page.find("img")] == ["radiance", "coverage", "uncertainty"]
    embedded = base64.b64decode(page.find("img", "coverage")[0]["src"].partition(",")[2])
    [stored] = station.root.glob("products/*/coverage.png")
    np.testing.assert_array_equal(Image.open(io.BytesIO(embedded)), Image.open(stored))
    assert "packet_loss" in page.text
    assert station.granules()[0]["reason"] in page.text


def test_names_from_files_stay_text(station, cli):
    name = '<img src=x onerror="alert(1)"> `<b>` {{ 7 * 7 }} & é.bin'
    station.drop(name, [b"not telemetry"])
    station.process()

    page = Page(cli, station.copy("<em>mission"))

    assert name in page.text
    assert "<em>mission" in page.text
    assert page.find("img") == page.find("em") == []


def test_an_empty_archive_says_what_to_do_and_no_file_is_replaced_unasked(station, cli):
    page = Page(cli, station)
    assert "No alerts" in page.text
    assert "Nothing has arrived yet" in page.text
    code, printed = cli("report", station.root, "-o", page.path)
    assert (code, "--overwrite" in printed) == (2, True)


def test_a_calibration_change_is_marked_at_its_time_despite_a_wrong_clock(processed, cli):
    station = processed(3)
    station.drop("future.bin", station.packets(start=datetime(2093, 1, 1, tzinfo=UTC)))
    station.process()
    archive = station.archive
    measured = nominal_calibration(archive.instrument).model_copy(update={"beta": [0.8] * 3})
    period = Period(datetime(2026, 3, 1, 12, tzinfo=UTC))
    archive.calibrations.activate(measured, archive.instrument, period, source="lab")

    assert {line["x1"] for line in Page(cli, station).find("line", "mark")} == {"25.0%"}
    narrowed = Page(cli, station, "--since", "2026-03-02", "--until", "2026-04-01")
    assert (len(narrowed.find("article")), narrowed.find("line", "mark")) == (2, [])


def test_the_page_stops_growing_and_survives_lost_pictures(processed, repeat_records, cli):
    station, sizes = processed(), []
    for _ in range(2):
        repeat_records(station, 200)
        page = Page(cli, station)
        sizes.append(page.path.stat().st_size)
    assert sizes[1] < 1.02 * sizes[0]
    assert "the newest 24 of 401" in page.text
    assert "Unreadable" in page.text


def test_a_picture_with_a_broken_chunk_does_not_cost_the_page(processed, cli):
    station = processed()
    [stored] = station.root.glob("products/*/quicklook.png")
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    Image.fromarray(noise).save(stored)
    head, _, tail = stored.read_bytes().rpartition(b"IDAT")
    stored.write_bytes(head + b"\0DAT" + tail)

    assert "Unreadable" in Page(cli, station).text
