"""Jobs that are run again: after they finished, were killed, or beside their twin."""

import logging
import os
import re
import shutil
import signal
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli.runtime.training import loop as training
from hybridnet_cli.store.parts import PartWriter
from hybridnet_cli.store.unfinished import CheckpointFiles
from tests.store.support import flip
from tests.support import (
    SMALL,
    assert_same_store,
    hybridnet,
    hybridnet_process,
    needs_posix,
    start,
    stripes,
    wait_until,
)


def part_count():
    return len(list(Path(".out.h5.parts").glob("part-*.h5")))


def finish(large):
    """Run to the end, and return how many images were not computed again."""
    said = hybridnet(*large.command).stderr
    assert_same_store("out.h5", large.store)
    assert os.listdir() == ["out.h5"]
    return int(re.search(r"reused the features of ([\d,]+)", said)[1].replace(",", ""))


def test_only_new_and_changed_images_are_computed(made, caplog):
    caplog.set_level(logging.INFO, "hybridnet")
    folder = shutil.copytree(made.folder, Path("images"))
    api.extract(folder, made.filters, "s.h5")
    api.extract(folder, made.filters, "s.h5")
    assert caplog.messages[-1] == "s.h5 is up to date"
    changed, added = stripes(1, seed=5)[0][:2]
    Image.fromarray(changed).save(folder / "0/003.png")
    Image.fromarray(added).save(folder / "1/0.png")
    (folder / "2/020.png").rename(folder / "0/020.png")
    (folder / "2/021.png").unlink()
    api.extract(folder, made.filters, "s.h5")
    assert "reused the features of 22 images, and computed 2" in caplog.messages
    assert_same_store("s.h5", api.extract(folder, made.filters, "fresh.h5"))


def test_another_head_does_not_extract_again(made, caplog):
    api.run(made.folder, **SMALL)
    caplog.set_level(logging.INFO, "hybridnet")
    api.run(made.folder, head="knn", **SMALL)
    written = [Path(line.split()[1]).name for line in caplog.messages if line.startswith("wrote")]
    assert written == ["model.h5:", "preds.h5:"]


@pytest.mark.slow
def test_killed_at_twenty_random_moments(large):
    random = np.random.default_rng(0)
    for _ in range(20):
        goal = part_count() + random.integers(3)
        process = start(*large.command)
        wait_until(lambda goal=goal: part_count() >= goal, process)
        time.sleep(random.uniform(0, 0.003))
        process.kill()
        process.communicate()
        assert not Path("out.h5").exists()
    assert 0 < 10 * part_count() == finish(large)


@needs_posix
def test_sigterm_keeps_the_parts_and_no_draft(large):
    process = start(*large.command)
    wait_until(part_count, process)
    process.terminate()
    assert (process.communicate()[1], process.returncode) == ("", 143)
    assert not list(Path().rglob("*.tmp"))
    assert 10 * part_count() == finish(large)


@needs_posix
def test_a_write_that_fails_keeps_the_parts(large):
    import resource

    with h5py.File(large.store) as file:
        half_of_features = file["features"].id.get_storage_size() // 2

    def small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limit = large.store.stat().st_size - half_of_features
        resource.setrlimit(resource.RLIMIT_FSIZE, [limit] * 2)

    said = hybridnet_process(*large.command, status=1, preexec_fn=small_files).stderr
    assert said == "hybridnet: error: out.h5: it cannot be written: File too large\n"

    count = part_count()
    truncated, *_, flipped = sorted(Path(".out.h5.parts").glob("*.h5"))
    truncated.write_bytes(truncated.read_bytes()[:2000])
    with h5py.File(flipped) as file:
        offset = file["starts"][0] + 50
    flip(flipped.with_suffix(".rows"), offset)
    assert 10 * (count - 1) - 1 == finish(large)  # The flipped byte costs only its own row.


@pytest.mark.parametrize("has_links", [True, False])
def test_a_job_that_is_stopped_again_and_again_keeps_one_copy_of_its_rows(
    made, monkeypatch, caplog, has_links
):
    def refuse_link(*_):
        raise PermissionError

    def extract(stop_at):
        def record_or_stop(writer, draft, written):
            record(writer, draft, written)
            if len(list(Path(".out.h5.parts").glob("*.h5"))) >= stop_at:
                raise KeyboardInterrupt

        monkeypatch.setattr(PartWriter, "record", record_or_stop)
        api.extract(made.folder, made.filters, "out.h5", part_size=4, threads=1)

    record = PartWriter.record
    if not has_links:
        monkeypatch.setattr(os, "link", refuse_link)
    for count in 2, 3, 4:
        with pytest.raises(KeyboardInterrupt):
            extract(stop_at=count)
        row_files = list(Path(".out.h5.parts").glob("*.rows"))
        assert len(row_files) == count
        assert len({path.stat().st_ino for path in row_files}) == (1 if has_links else count)

    caplog.set_level(logging.INFO, "hybridnet")
    extract(stop_at=100)
    assert "reused the features of 16 images, and computed 8" in caplog.messages
    assert_same_store("out.h5", made.store)
    assert os.listdir() == ["out.h5"]


def test_two_jobs_with_one_output_both_succeed(large):
    for process in [start(*large.command) for _ in range(2)]:
        said = process.communicate()[1]
        assert process.returncode == 0, said
    assert_same_store("out.h5", large.store)


@pytest.mark.parametrize(
    ("train", "source", "settings", "saves"),
    [
        (api.train_attn, "store", dict(epochs=4), 2),
        (api.train_attn, "store", dict(epochs=4), 7),
        (api.train_attn, "store", dict(epochs=12, components=2), 13),  # It stops in fine-tuning.
        (api.train_encoder, "folder", dict(epochs=4, layers="12,6", stack=True), 2),
        (api.train_encoder, "folder", dict(epochs=4, layers="12,6", stack=True), 7),
    ],
)
def test_training_goes_on_from_its_last_epoch(
    made, monkeypatch, caplog, train, source, settings, saves
):
    source = getattr(made, source)
    uninterrupted = train(source, "whole.h5", **settings)
    save = CheckpointFiles.save
    saved = []

    def save_and_stop(*arguments):
        saved.append(save(*arguments))
        if len(saved) == saves:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "MIN_SECONDS_BEFORE_SAVING", 0)
        patch.setattr(training, "MAX_SAVING_SHARE", 1)
        patch.setattr(CheckpointFiles, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            train(source, "out.h5", **settings)
    caplog.set_level(logging.INFO, "hybridnet")
    assert api.info(train(source, "out.h5", **settings)) == api.info(uninterrupted)
    assert f"resuming after epoch {saves % 4}\n" in caplog.text
    assert sorted(os.listdir()) == ["out.h5", "whole.h5"]


def test_killed_training_resumes(made):
    command = "train-encoder", made.folder, "--layers=12,6", "--epochs=2000", "-o", "out.h5"
    process = start(*command)
    wait_until(lambda: list(Path().glob(".out.h5.parts/checkpoint-*.h5")), process)
    process.kill()
    process.communicate()
    assert "resuming after epoch" in hybridnet(*command).stderr
    assert os.listdir() == ["out.h5"]
