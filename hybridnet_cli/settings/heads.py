"""Settings of the heads."""

from dataclasses import dataclass

from hybridnet_cli.settings.fields import POSITIVE, Settings, setting


@dataclass(frozen=True)
class SvmSettings(Settings):
    c: float | None = setting(POSITIVE, "The SVM's C. [default: chosen on the training data]")


HEADS: dict[str, type[Settings]] = {"svm": SvmSettings}
