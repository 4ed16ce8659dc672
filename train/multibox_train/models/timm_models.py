"""timm's models by name. Only its own registry is used, and only safetensors are downloaded, so no name runs code."""

import difflib
import logging
import os
from types import ModuleType
from typing import Any

from multibox.errors import ModelError, OptionError

Colour = tuple[float, float, float]


def family(name: str) -> str:
    """A name without the tag of its weights: resnet18 for resnet18.a1_in1k."""
    return name.partition(".")[0]


def tagged_name(name: str | None, default: str) -> str:
    """The registered name with its tag, which is `default`'s or else timm's choice where `name` has none."""
    if name is None or name == family(default):
        return default
    tag = _configuration(name).tag
    return f"{family(name)}.{tag}" if tag else name


def normalisation(name: str) -> tuple[Colour, Colour]:
    """The mean and the standard deviation that a model's weights expect, in grey levels."""
    configuration = _configuration(name)
    return _grey_levels(*configuration.mean), _grey_levels(*configuration.std)


def timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    if not _configuration(name).has_weights and pretrained:
        raise OptionError(f"timm has no ImageNet weights for {name}. Choose another --backbone, or --no-pretrained.")
    source = {"file": imagenet_weights(name), "custom_load": False} if pretrained else None
    logger = logging.getLogger("timm.models._builder")
    logger.addFilter(_is_news)
    try:
        return _timm().create_model(name, pretrained=pretrained, pretrained_cfg_overlay=source, **options)
    finally:
        logger.removeFilter(_is_news)


def imagenet_weights(name: str) -> str:
    """The path of a timm model's weights. Once they are cached, the network is left alone."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    place = f"timm/{name}", "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(*place), str):
        return cached
    try:
        return hf_hub_download(*place)
    except Exception as error:  # the hub's and its HTTP client's errors share no base class
        raise ModelError(
            f"Cannot get the ImageNet weights {name} from huggingface.co ({error}). "
            "Connect once to cache them, or pass --no-pretrained."
        ) from error


def _configuration(name: str) -> Any:
    """The registry's entry. Anything else is refused here: timm would follow hf-hub: and local-dir: in a name."""
    timm = _timm()
    entries = timm.models.get_arch_pretrained_cfgs(name)
    if name in entries:
        return entries[name]
    if name == family(name) and name in timm.list_models():
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    similar = list(entries) or difflib.get_close_matches(name, timm.list_models())
    advice = f"Did you mean {' or '.join(similar[:3])}?" if similar else "Give a plain name, such as resnet18."
    raise OptionError(f"timm {timm.__version__} has no backbone named {name!r}. {advice}")


def _is_news(record: logging.LogRecord) -> bool:
    """A backbone has no classifier, and timm warns that the classifier's weights were left over."""
    return not record.getMessage().startswith("Unexpected keys")


def _grey_levels(red: float, green: float, blue: float) -> Colour:
    return round(255 * red, 4), round(255 * green, 4), round(255 * blue, 4)


def _timm() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read on import
    import timm

    return timm
