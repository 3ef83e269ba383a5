"""The keywords of each exported function, for editors and type checkers.

A keyword takes its flag's text or the Python equivalent; None leaves it unset. A test holds these
classes to the declared settings.
"""

import os
from collections.abc import Sequence
from typing import SupportsFloat, SupportsIndex, TypeAlias, TypedDict

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]

Switch: TypeAlias = bool | None
Text: TypeAlias = str | None
File: TypeAlias = PathLike | None
Files: TypeAlias = Paths | None
Whole: TypeAlias = SupportsIndex | str | None
Number: TypeAlias = SupportsFloat | str | None
Several: TypeAlias = Whole | Sequence[Whole | Sequence[int]]


class JobKeywords(TypedDict, total=False):
    force: Switch
    config: File
    threads: Whole
    seed: Whole


class _Device(JobKeywords, total=False):
    device: Text


class _Memory(JobKeywords, total=False):
    memory: Number


class _Preset(JobKeywords, total=False):
    preset: Text


class _Groups(JobKeywords, total=False):
    groups: Text
    group_pattern: Text


class _Source(_Device, _Groups, total=False):
    limit: Whole
    max_pixels: Whole
    labels: File
    split: Text
    class_level: Whole
    channels: Text
    label_column: Text
    on_error: Text
    dataset: Several
    shape: Several
    null: Switch


class _Extractor(_Source, _Preset, total=False):
    net: Text
    fit: Text
    plane: Text
    contrast: Text
    size: Several
    gray: Switch
    max_features: Whole


class _Descent(_Device, total=False):
    epochs: Whole
    batch_size: Whole
    learning_rate: Number


class _Head(_Memory, _Groups, total=False):
    balance: Switch
    min_recall: Number | tuple[str, float]


class _Reducing(_Head, total=False):
    components: Whole


class _Neural(_Reducing, _Descent, total=False):
    validation: Number


class FilterKeywords(_Extractor, _Memory, total=False):
    num_filters: Several
    patch: Several
    block: Several
    pyramid: Several
    branch: Several
    pretrained: Several | PathLike
    augment: Several
    overlap: Number
    smooth: Whole
    atoms: Whole
    reduce: Whole


class TuneKeywords(FilterKeywords, total=False):
    effort: Whole


class EncoderKeywords(_Extractor, _Descent, total=False):
    layers: Several
    ideal: Several
    noise: Number
    stack: Switch
    unlabelled: Files


class _Applying(_Source, total=False):
    scale: Number


class ExportKeywords(JobKeywords, total=False):
    limit: Whole


class PlotKeywords(_Applying, total=False):
    class_: Text


class ExtractKeywords(_Applying, total=False):
    shard: Several
    scheduler: Text
    part_size: Whole


class SvmKeywords(_Head, total=False):
    c: Number
    loss: Text


class KnnKeywords(_Reducing, total=False):
    k: Whole


class MlpKeywords(_Neural, total=False):
    hidden: Several


class AttentionKeywords(_Neural, _Preset, total=False):
    fusion: Text
    dim: Whole


class _Answers(_Applying, total=False):
    top: Whole
    reject: Switch
    min_probability: Number


class ClassifyKeywords(_Answers, total=False):
    probabilities: Switch
    shard: Several
    attention: Switch
    where: Switch
    per_group: Switch


class EvaluateKeywords(_Answers, total=False):
    verification: Switch
    normal: Text
    report: File


class AuditKeywords(_Source, total=False):
    report: File
    pretrained: Several | PathLike
    workdir: File


class SuggestKeywords(AuditKeywords, total=False):
    count: Whole
    unlabelled: Files


class DumpKeywords(JobKeywords, total=False):
    limit: Whole
    top: Whole
    format: Text
    only: Text
    probabilities: Switch
    normalize: Switch


class RunKeywords(
    TuneKeywords,
    EncoderKeywords,
    _Applying,
    SvmKeywords,
    KnnKeywords,
    MlpKeywords,
    AttentionKeywords,
    total=False,
):
    workdir: File
    report: File
    holdout: Number
    train_per_class: Whole
    trials: Whole
    folds: Whole
    normal: Text
    max_false_alarms: Number
    head: Text
