import json
import threading
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cubeloom.archive.records import revision_name
from cubeloom.archive.times import now


@pytest.fixture
def configure():
    """Add tables to a station's settings; a later call replaces those of an earlier one."""

    def write(station, tables):
        path = station.root / "settings.toml"
        path.write_text(f"{path.read_text().partition('# more')[0]}# more\n{tables}\n")

    return write


@pytest.fixture
def repeat_records(monkeypatch):
    """Repeat the first granule's records hourly, with other figures, and without its files."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)

    def repeat(station, count, **figures):
        archive = station.archive
        granules, products = (list(s.all().values()) for s in (archive.granules, archive.products))
        for hour in range(len(granules), len(granules) + count):
            same = {
                "granule_id": f"g{hour:05d}",
                "start": granules[0].start + timedelta(hours=hour),
            }
            name = revision_name(same["granule_id"], 1)
            granule = same | {"digest": name, "received": now()}
            product = same | {"recipe": replace(products[0].recipe, packets=name)} | figures
            archive.granules.publish(name, granules[0].model_copy(update=granule))
            archive.products.publish(name, products[0].model_copy(update=product))

    return repeat


@pytest.fixture
def later(monkeypatch):
    """Move on the clock that surveys read."""
    return lambda **span: monkeypatch.setattr(
        "cubeloom.archive.survey.now", lambda: now() + timedelta(**span)
    )


@pytest.fixture
def webhook(monkeypatch):
    """A receiver on loopback. It keeps what it accepts, and refuses while `status` says so."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.notices.append(body)
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.notices, server.status = [], 200
        monkeypatch.setenv("CUBELOOM_WEBHOOK", f"http://127.0.0.1:{server.server_port}/secret")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def _no_webhook_of_the_developer(monkeypatch):
    monkeypatch.delenv("CUBELOOM_WEBHOOK", raising=False)
