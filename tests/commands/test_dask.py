"""A real scheduler and two real workers, on loopback."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.support import assert_same_store, skipped_under_wine, start, wait_until

distributed = pytest.importorskip("distributed")
pytestmark = skipped_under_wine("the scheduler does not start")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("cluster")
    processes = []

    def dask(*arguments):
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local, "--scheduler-file=at.json"]
        processes.append(subprocess.Popen(command, cwd=home, stderr=subprocess.DEVNULL))

    try:
        dask("scheduler", "--port=0")
        for _ in range(2):
            dask("worker", "--nthreads=1", "--no-nanny")
        file = home / "at.json"
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), *processes)
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=address, workers=processes[1:])
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_workers_give_the_same_store_of_a_folder_or_a_zip(made, cluster):
    shutil.copytree(made.folder, "images")
    for source in ("images", shutil.make_archive("images", "zip", "images")):
        api.extract(source, made.filters, "far.h5", scheduler=cluster.address, force=True)
        assert_same_store("far.h5", api.extract(source, made.filters, "near.h5", force=True))


@pytest.mark.slow
def test_a_backbone_travels_to_the_workers(made, cluster, tiny_models):
    settings = dict(branch=["net=covariance", "net=colour"], pretrained=tiny_models["resnet"])
    filters = api.learn_filters(made.folder, "f.h5", **settings)
    api.extract(made.folder, filters, "far.h5", scheduler=cluster.address)
    assert_same_store("far.h5", api.extract(made.folder, filters, "near.h5"))


def test_a_workers_error_names_the_image(made, cluster):
    folder = shutil.copytree(made.folder, Path("images"))
    (folder / "1/009.png").write_text("ruined")
    filters = api.learn_filters(made.folder, "f.h5", contrast="unit")  # Needs no look at pixels.
    with pytest.raises(HybridNetError, match=r"images/1/009.png: .*--on-error skip"):
        api.extract(folder, filters, "out.h5", scheduler=cluster.address)


@pytest.mark.slow
def test_the_job_survives_the_loss_of_a_worker(large, cluster):
    process = start(*large.command, "--scheduler", cluster.address)
    wait_until(lambda: len(list(Path().glob(".out.h5.parts/part-*"))) > 5, process)
    cluster.workers[0].kill()
    assert process.poll() is None
    said = process.communicate(timeout=200)[1]
    assert process.returncode == 0, said
    assert_same_store("out.h5", large.store)
