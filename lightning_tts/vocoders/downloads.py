"""The published vocoders that can be asked for by name, and their one download."""

import sys
from dataclasses import asdict
from pathlib import Path

import pooch
from filelock import FileLock

from lightning_tts.config.schema import Config, FeatureConfig
from lightning_tts.errors import RunError, UserError, first_line, warn
from lightning_tts.files import cache_dir
from lightning_tts.models.hifigan.checkpoints import import_hifigan

# Matcha-TTS's copies, since HiFi-GAN's authors keep theirs where no program can fetch them.
_RELEASE = "https://github.com/shivammehta25/Matcha-TTS-checkpoints/releases/download/v1.0"
URLS = {
    "hifigan-ljspeech": f"{_RELEASE}/generator_v1",
    "hifigan-universal": f"{_RELEASE}/g_02500000",
}
_FEATURES = FeatureConfig(
    sample_rate_hz=22_050, n_fft=1024, hop_samples=256, n_mels=80, max_frequency_hz=8000.0
)


def settings_for_named_vocoders(features: FeatureConfig) -> str:
    """The overrides that would make these features fit. Empty if they do."""
    pairs = ((name, x) for name, x in asdict(_FEATURES).items() if x != getattr(features, name))
    return " ".join(f"features.{name}={value:g}" for name, value in pairs)


def fetch_vocoder(name: str, features: FeatureConfig) -> Path:
    """Its file in the cache, which is downloaded if it is not there."""
    if needed := settings_for_named_vocoders(features):
        raise UserError(
            f"--vocoder {name}: needs a voice that was trained with {needed}. Give the file of a "
            "HiFi-GAN generator that matches this voice, or leave --vocoder out."
        )
    path = cache_dir("vocoders") / name
    with FileLock(path.with_suffix(".lock")):
        if not path.is_file():
            _download(URLS[name], path)
    return path


def _download(url: str, path: Path) -> None:
    unchecked = path.with_suffix(".download")
    name = unchecked.name
    store = pooch.Pooch(path.parent, "", {name: None}, {name: url}, retry_if_failed=2)
    remedy = "Run the command again, or fetch the file yourself and give its path as --vocoder."
    try:
        store.fetch(name, progressbar=sys.stderr.isatty())
        # No checksum is known, so the file must prove itself by its tensors' names and shapes.
        import_hifigan(unchecked, _FEATURES)
        unchecked.replace(path)
    except (OSError, ValueError) as error:
        raise RunError(f"{url}: the download failed ({first_line(error)}). {remedy}") from None
    except UserError:
        raise RunError(f"{url}: what it gave is not a HiFi-GAN generator. {remedy}") from None
    finally:
        unchecked.unlink(missing_ok=True)


def warn_if_no_vocoder_fits(config: Config) -> None:
    """Before a voice is trained."""
    if needed := settings_for_named_vocoders(config.features):
        is_tuned = config.model.init_from
        remedy = (
            "The features are those of model.init_from." if is_tuned else f"They need {needed}."
        )
        warn(
            f"no named vocoder ({', '.join(URLS)}) fits this voice's features, so it will need "
            f"Griffin-Lim or a HiFi-GAN of your own. {remedy}"
        )
