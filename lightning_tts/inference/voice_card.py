"""The model card of an exported voice."""

import textwrap

from lightning_tts.config.units import format_seconds
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.inference.loading import LoadedModel
from lightning_tts.log import command_line, counted, printable
from lightning_tts.runs.folder import RunFolder
from lightning_tts.scoring.titles import metric_cells
from lightning_tts.text.speakers import default_speaker
from lightning_tts.vocoders.loading import Vocoder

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


def voice_card(model: LoadedModel, vocoder: Vocoder, run: RunFolder) -> str:
    """run: where the model was loaded from. If that is a run, it tells about the training."""
    config, symbols = model.task.config, model.task.symbols
    features, speakers = config.features, symbols.speakers
    needs_choice = len(speakers) > 1 and not default_speaker(config)
    choice = [f"--speaker={speakers[0]}"] if needs_choice else []
    command = command_line(["lightning-tts", "synthesize", ".", "Some text.", *choice])
    vocoder_name = f"bundled, from {vocoder.own_name}" if vocoder.own_name else "the default"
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


def _training(model: LoadedModel, run: RunFolder) -> list[str]:
    lines = [f"Updates: {model.task.step:,}" if model.task.step else "Updates: not recorded"]
    if not run.corpus_file.is_file():
        return [*lines, "Corpus: not recorded, since the voice was not exported from its run"]
    train = PreparedCorpus.load(run.corpus_file).train
    length = format_seconds(sum(utterance.duration for utterance in train))
    lines.append(f"Corpus: {counted(len(train), 'utterance')}, {length}")
    for metrics in run.metrics.validations([model.task.step]):
        known = {name: x for name, x in metrics.items() if x is not None}
        if "loss" in known:
            lines.append(f"Validation: {', '.join(map(' '.join, metric_cells(known)))}")
    return lines


def _verbatim(lines: list[str]) -> str:
    """An indented block, in which a speaker's name cannot be taken for Markdown or HTML."""
    return textwrap.indent("\n".join(map(printable, lines)), "    ")
