"""extract: images and an extractor to a feature store."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hybridnet_cli.arrays import Layout
from hybridnet_cli.features import map_rows
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.opening import PathLike, Paths
from hybridnet_cli.images.preprocessing import Preprocessing
from hybridnet_cli.progress import log
from hybridnet_cli.stages.job import Job, output_path, started
from hybridnet_cli.store import chunks, files, fingerprints
from hybridnet_cli.store.stores import Catalogue, Store, write_store


def extract(images: Paths, filters: PathLike, out: PathLike, **settings: Any) -> Path:
    """Write the features of images to a store. `filters` is any file that carries an extractor."""
    with started("extract", settings) as job:
        return write_features(
            job, job.open(images), Path(filters), output_path(out, images, filters)
        )


def write_features(job: Job, images: ImageSet, filters: Path, out: Path) -> Path:
    with files.open_file(filters, *files.CARRIERS) as carrier:
        settings = files.read_settings(carrier, "extractor")
        layout = Layout(**settings["layout"])
        images.require_scale(Preprocessing.restore(settings))
        catalogue = Catalogue(images.ids(), images.labels, images.digests(), images.skipped)
        header = catalogue.header(files.extractor_fingerprint(carrier), layout)

        def same_ids() -> bool:
            with Store([out]) as old:
                return old.ids() == catalogue.ids and old.skipped() == catalogue.skipped

        def same_collection(old_header: files.Header) -> bool:
            with Store([out]) as old:
                shared = fingerprints.among(old.digests(), catalogue.digests).any()
                related = bool(shared) or not set(old.ids()).isdisjoint(catalogue.ids)
                return old_header.same_recipe(header) and related

        if job.must_write(out, header, same_ids, same_collection):
            write_store(out, header, catalogue, _encoded_rows(images, carrier), carrier)
            log.info(f"wrote {out}: {len(images):,} images, {layout.size:,} features each")
    return out


def _encoded_rows(images: ImageSet, carrier: files.File) -> Iterator[bytes]:
    from hybridnet_cli.extractor import Extractor

    extractor = Extractor.restore(files.read_parameters(carrier, "extractor"))

    def work(rows: Any) -> list[bytes]:
        return [chunks.encode(row) for row in extractor.transform(images[rows])]

    for _, encoded in map_rows(work, len(images), extractor.batch, "extracting"):
        yield from encoded
