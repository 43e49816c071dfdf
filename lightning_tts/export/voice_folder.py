"""A voice as it is handed on: the saved model, its model card, and any vocoder."""

import textwrap
from pathlib import Path

from lightning_tts.config.units import format_seconds
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.files import require_new_folder, write_text
from lightning_tts.log import command_line, counted, printable
from lightning_tts.models.hifigan.checkpoints import save_hifigan
from lightning_tts.runs.folder import RunFolder
from lightning_tts.saved_models.folder import SavedModel, save_model
from lightning_tts.vocoders.loading import BUNDLED, HiFiGAN, Vocoder

# The front matter is what the Hugging Face Hub reads.
_CARD = """\
---
library_name: lightning-tts
pipeline_tag: text-to-speech
---

# A Tacotron2 voice

In this folder, with lightning-tts installed:

{command}

## The model

{facts}

## Training

{training}

## Licence and consent

None is recorded. Before sharing this voice, state here the licences of its recordings, of any
model that it started from and of its vocoder, and that its speakers have agreed.
"""


def export_folder(folder: Path, model: SavedModel, vocoder: Vocoder, source: Path) -> None:
    """source: where the model was loaded from. A run folder tells the card about the training."""
    require_new_folder(folder)
    card = _card(model, vocoder, RunFolder(source))
    if isinstance(vocoder, HiFiGAN):
        save_hifigan(folder / BUNDLED, vocoder.generator, model.task.config.features)
    write_text(folder / "README.md", card)
    save_model(folder, model)  # last, since a folder that lacks it is not taken for a model


def _card(model: SavedModel, vocoder: Vocoder, run: RunFolder) -> str:
    config, symbols = model.task.config, model.task.symbols
    features, speakers = config.features, symbols.speakers
    choice = [f"--speaker={speakers[0]}"] if speakers else []
    command = command_line(["lightning-tts", "synthesize", ".", "Some text.", *choice])
    vocoder_name = "Griffin-Lim"
    if isinstance(vocoder, HiFiGAN):
        vocoder_name = f"HiFi-GAN, bundled, from {vocoder.name}"
    facts = [
        f"Language: {config.text.language}",
        f"Reads: {'phonemes' if config.text.phonemes else 'letters'}",
        f"Symbols: {''.join(name for name in symbols.names if len(name) == 1)}",
        f"Speakers: {', '.join(speakers) or 'one'}",
        f"Weights: {sum(weight.numel() for weight in model.network.parameters()):,}",
        f"Audio: {features.sample_rate_hz} Hz",
        f"Mels: {features.n_mels} bands to {features.max_frequency_hz:g} Hz, "
        f"window {features.n_fft}, hop {features.hop_samples}",
        f"Vocoder: {vocoder_name}",
    ]
    return _CARD.format(
        command=_verbatim([command]),
        facts=_verbatim(facts),
        training=_verbatim(_training(model, run)),
    )


def _training(model: SavedModel, run: RunFolder) -> list[str]:
    lines = [f"Updates: {model.step:,}" if model.step else "Updates: not recorded"]
    if not run.corpus_file.is_file():
        return [*lines, "Corpus: not recorded, since the voice was not exported from its run"]
    train = PreparedCorpus.load(run.corpus_file).train
    length = format_seconds(sum(utterance.duration for utterance in train))
    lines.append(f"Corpus: {counted(len(train), 'utterance')}, {length}")
    for metrics in run.metrics.validations([model.step]):
        known = {name: x for name, x in metrics.items() if x is not None}
        if "loss" in known:
            lines.append(f"Validation: {', '.join(map(' '.join, model.task.table_cells(known)))}")
    return lines


def _verbatim(lines: list[str]) -> str:
    """An indented block, in which a speaker's name cannot be taken for Markdown or HTML."""
    return textwrap.indent("\n".join(map(printable, lines)), "    ")
