"""A picture of synthesised sentences."""

import re
import warnings
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from lightning_tts.files import atomic_write
from lightning_tts.models.tacotron2.network import Speech

_MAX_LETTERS = 210  # one long sentence; beyond that, only words are legible
_INCHES_PER_LABEL, _MIN_INCHES, _MEL_INCHES = 0.13, 3.0, 2.5
# matplotlib's own font has no Japanese, Chinese or Korean.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "IPAGothic")


def plot_speech(
    texts: list[str], spoken: list[Speech], frames_per_second: float, title: str, path: Path
) -> None:
    """Save `draw_speech` as a PNG file."""
    figure = draw_speech(texts, spoken, frames_per_second, title)
    with atomic_write(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(file, format="png", dpi=90)


def draw_speech(
    texts: list[str], spoken: list[Speech], frames_per_second: float, title: str
) -> Figure:
    """Attention above the spectrogram, on one time axis. A text has a letter for each token."""
    mels, given, stops = zip(*spoken, strict=True)
    attentions = [torch.zeros(1, 1) if x is None else x for x in given]
    mel, attention = torch.cat(mels), torch.block_diag(*attentions)
    # The end symbol gets a space.
    letters = "".join(text.ljust(x.shape[1]) for text, x in zip(texts, attentions, strict=True))
    labels = list(re.finditer(r"\S" if len(letters) <= _MAX_LETTERS else r"\S{1,12}", letters))
    rows = len(letters) if len(letters) <= _MAX_LETTERS else 1.5 * len(labels)
    heights = max(_INCHES_PER_LABEL * rows, _MIN_INCHES), _MEL_INCHES
    figure = Figure(figsize=(6.5, sum(heights) + 1), layout="constrained")  # pyplot needs a display
    top, bottom = figure.subplots(2, sharex=True, height_ratios=heights)
    seconds = len(mel) / frames_per_second
    for axes, image, origin in [(top, attention, "upper"), (bottom, mel, "lower")]:
        size = image.shape[1]
        axes.imshow(
            image.float().cpu().numpy().T,
            origin=origin,
            aspect="auto",
            # The text reads from the top down.
            extent=(0, seconds, size, 0) if origin == "upper" else (0, seconds, 0, size),
            interpolation="none",
        )
    fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in get_font_names())]
    top.set_yticks(
        [(label.start() + label.end()) / 2 for label in labels],
        [label[0] for label in labels],
        fontsize=9,
        fontfamily=fonts,
        parse_math=False,
    )
    top.set_title(f"{title}: attention and spectrogram" if all(stops) else f"{title}: did not stop")
    bottom.set(xlabel="seconds", ylabel="mel band")
    return figure
