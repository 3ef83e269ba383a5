"""`serve`, as a real process that gets real requests."""

import gc
import io
import os
import signal
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.store.models import load_model
from hybridnet_cli.web.predicting import MAX_WAITING
from tests.images import plate, write_plates
from tests.support import hybridnet, needs_posix, rows_of, stripes, wait_until, write_folder
from tests.web.support import answer_on, serving


def begin_request(connection, length):
    """Send the headers of a request, but not yet its body."""
    connection.putrequest("POST", "/predict")
    connection.putheader("Content-Length", length)
    connection.endheaders()


def png(image):
    content = io.BytesIO()
    Image.fromarray(image).save(content, "PNG")
    return content.getvalue()


def assert_answers_as_classify(server, model, images, *flags):
    """Compare every column. `--on-error skip` adds the column `reason` to the table."""
    rows = rows_of(hybridnet("classify", images, "--model", model, "--on-error=skip", *flags))

    def ask(row):
        return server.ask(f"/predict?id={quote(row['id'])}", Path(row["id"]).read_bytes())

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(ask, rows))
    for row, (status, answer) in zip(rows, answers, strict=True):
        assert status == 200 and list(answer) == list(row)
        for title, value in answer.items():
            if isinstance(value, str):
                assert value == row[title]
            else:
                assert value == pytest.approx(float(row[title]), abs=2e-4)
    return rows


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A model of good plates, a server that runs it, and images to send."""
    home = tmp_path_factory.mktemp("served")
    train = write_plates(home / "train", 0, good=24)
    model = api.run(train, holdout=0, workdir=home / "run")["model"]
    test = write_plates(home / "test", 1, good=6, pit=3)
    Image.new("L", (64, 64), 128).save(test / "pit/blank.png")
    frame = next(test.glob("good/*")).read_bytes()
    with serving(model, "--threads=2", "--max-bytes=1M", "--max-pixels=100000") as server:
        yield SimpleNamespace(model=model, test=test, frame=frame, server=server)


def test_it_answers_as_classify_does_and_keeps_count(served):
    assert served.server.url.startswith("http://127.0.0.1:")
    before = served.server.health()["counts"]
    rows = assert_answers_as_classify(served.server, served.model, served.test)
    assert {row["label"] for row in rows} == {"good", "anomaly", ""}

    health = served.server.health()
    assert health["fingerprint"] == api.info(served.model)["fingerprint"]
    assert health["threshold"] == 1
    assert health["counts"]["images"] == before["images"] + len(rows)
    assert health["counts"]["reasons"]["blank"] == before["reasons"].get("blank", 0) + 1


def test_a_bad_request_gets_its_cause_and_the_server_goes_on(served):
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    cases = [
        (served.frame[:200], {}, 400, "damaged or truncated"),
        (b"part.png", {}, 400, "--data-binary @FILE"),
        (b"", {}, 400, "the body is empty"),
        (png(np.zeros((400, 400), "u1")), {}, 400, "--max-pixels"),
        (bytes(2**21), {}, 413, "--max-bytes"),
        (iter([bytes(2**19)] * 4), {}, 413, "--max-bytes"),  # in chunks, of no stated length
        (served.frame, form, 415, "--data-binary"),
    ]
    errors_before = served.server.health()["counts"]["errors"]
    for body, headers, expected_status, cause in cases:
        status, answer = served.server.ask("/predict", body, **headers)
        assert status == expected_status and cause in answer["error"]
    assert served.server.health()["counts"]["errors"] == errors_before + len(cases)

    with served.server.connect() as connection:
        begin_request(connection, 10**12)
        assert answer_on(connection)[0] == 413
    assert served.server.ask("/predict") == (405, {"error": "Method Not Allowed"})
    assert served.server.ask("/predict?threshold=2", served.frame)[0] == 400
    assert "POST /predict" in served.server.ask("/")[1]["usage"]
    assert served.server.ask("/other") == (404, {"error": "Not Found"})
    assert served.server.ask("/predict", served.frame)[0] == 200


def test_a_web_page_from_elsewhere_is_refused(served):
    assert served.server.ask("/health", Host="localhost:1")[0] == 200
    origins = [{"Origin": origin} for origin in ("http://shop.example", "null", "http://[")]
    for headers in {"Host": "shop.example"}, *origins:
        assert served.server.ask("/predict", served.frame, **headers)[0] == 403


def test_it_refuses_what_it_has_no_room_for_and_recovers(served):
    connections = [served.server.connect().thing for _ in range(2 + MAX_WAITING)]
    for connection in connections:
        begin_request(connection, len(served.frame))
    wait_until(lambda: served.server.ask("/predict", b"")[0] == 503)
    assert served.server.ask("/health")[0] == 200

    # A client that hangs up gives its place back too.
    connections.pop().close()
    wait_until(lambda: served.server.ask("/predict", served.frame)[0] == 200)
    for connection in connections:
        connection.send(served.frame)
        assert answer_on(connection)[0] == 200
        connection.close()


def test_an_image_from_bytes_is_freed_without_waiting_for_the_collector(served):
    model = load_model(Path(served.model))
    gc.disable()
    try:
        image = Dataset.from_bytes("frame", served.frame, 10**6)
        model.predict(image)
        source = weakref.ref(image.sources[0])
        del image
        assert source() is None
    finally:
        gc.enable()


def test_it_reports_drift_for_as_long_as_that_lasts(served):
    random = np.random.default_rng(5)

    def drifts_after(light):
        for _ in range(30):
            served.server.ask("/predict", png((light * plate(random, "good")[0]).astype("u1")))
        return served.server.health()["drift"]

    assert [drifts_after(light) for light in (1, 0.6, 1)] == [False, True, False]


@needs_posix
def test_a_classifier_with_options_a_token_and_a_clean_stop():
    images = write_folder(Path("stripes"), *stripes())
    model = api.run(images, effort=2, holdout=0)["model"]
    flags = "--top=2", "--probabilities", "--min-probability=0.5"
    with serving(model, *flags) as server:
        assert_answers_as_classify(server, model, images, *flags)

    frame = next(images.glob("1/*")).read_bytes()
    with serving(model, env=os.environ | {"HYBRIDNET_TOKEN": "secret"}) as server:
        for headers in {}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}:
            assert server.ask("/predict", frame, **headers)[0] == 401
            assert server.ask("/health", **headers)[0] == 401

        # A request that is in progress is finished first.
        with server.connect() as connection:
            connection.putrequest("POST", "/predict")
            connection.putheader("Authorization", "Bearer secret")
            connection.putheader("Content-Length", len(frame))
            connection.endheaders(frame[:10])
            assert server.ask("/health", Authorization="Bearer secret", Host="line3")[0] == 200
            server.process.send_signal(signal.SIGTERM)
            connection.send(frame[10:])
            assert answer_on(connection)[1]["label"] == "1"
        assert server.process.wait(30) == 0
        assert server.process.stderr.read() == ""


def test_what_cannot_be_served_is_refused_in_one_line(served):
    def error(*flags, status):
        return hybridnet("serve", "--model", served.model, *flags, status=status).stderr

    assert "HYBRIDNET_TOKEN" in error("--host=0.0.0.0", status=2)
    assert "no calibrated probabilities" in error("--probabilities", status=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "try another --port" in error(f"--port={taken.getsockname()[1]}", status=1)
