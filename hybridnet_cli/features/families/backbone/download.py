"""Fetching a model's files from the Hugging Face hub, and saying why that failed."""

from functools import cache
from pathlib import Path

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import log

SHORT_NAMES = {"resnet18": "microsoft/resnet-18", "dinov2-small": "facebook/dinov2-small"}
CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"


@cache  # With no network, the hub's library tries for half a minute each time.
def downloaded(given: str, name: str) -> Path | None:
    """A model's file, or None if it has no such file. The hub is asked only if need be.

    All files are of the revision of the config, which is the name of its folder in the cache.
    """
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    model = SHORT_NAMES.get(given, given)
    config = None if name == CONFIG else downloaded(given, CONFIG)
    revision = config.parent.name if config else None
    try:
        if (cached := try_to_load_from_cache(model, name, revision=revision)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        if name.endswith(".safetensors"):
            log.info(f"downloading {model}: {name}")
        return Path(hf_hub_download(model, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        cause = f"it is gated; ask for access at huggingface.co/{model}, and run `hf auth login`"
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        cause = (
            "there is no such folder, and no such public model on huggingface.co; the short "
            "names are " + " and ".join(SHORT_NAMES)
        )
    except Exception as error:  # Its HTTP and Xet clients raise kinds of their own.
        if config and name in (PREPROCESSOR, WEIGHTS) and any(config.parent.glob("*.safetensors")):
            return None  # The weights are here, whole or in shards, and will do without it.
        cause = (
            f"there is no such folder, and {model} cannot be fetched from huggingface.co "
            f"({error.__cause__ or error}). Check the name ({', '.join(SHORT_NAMES)} or "
            f"OWNER/NAME) and the network; or run `hf download {model} --local-dir FOLDER` on a "
            "machine that has a network, copy the folder here, and give --pretrained FOLDER"
        )
    raise HybridNetError(f"--pretrained {given}: {cause}")
