"""Writes `FILE.onnx`, from Piper's ids to samples, with `FILE.onnx.json` and `.tokens.txt`."""

import json
from pathlib import Path
from typing import Any

import onnx
import torch

from lightning_tts.audio.speed import FASTEST, PAUSE_SECONDS, SLOWEST
from lightning_tts.config.schema import Config
from lightning_tts.export.piper import networks
from lightning_tts.export.piper.builder import FLOAT, INT, Builder, Value
from lightning_tts.export.piper.source_filter import source_filter
from lightning_tts.export.piper.text import CLOSING, TextReader
from lightning_tts.files import write_bytes, write_text
from lightning_tts.models.hifigan.generator import Generator
from lightning_tts.models.source_filter.network import SourceFilter
from lightning_tts.models.tacotron2.network import Tacotron2
from lightning_tts.text.phonemes import espeak_voice
from lightning_tts.text.sentences import CAP_SECONDS, cap_seconds
from lightning_tts.text.speakers import default_speaker
from lightning_tts.text.symbols import Symbols


def export_piper(
    path: Path,
    config: Config,
    symbols: Symbols,
    network: Tacotron2,
    vocoder: Generator | SourceFilter,
) -> None:
    """Write the graph and the files that describe it."""
    reader = TextReader(symbols, config.text)
    model = _graph(config, network, vocoder, reader)
    onnx.helper.set_model_props(model, _sherpa_metadata(config, reader))
    write_bytes(path, model.SerializeToString())
    # sherpa-onnx reads any white space as the space, and refuses a second one.
    tokens = [f"{x} {row}\n" for x, row in reader.id_map().items() if x == " " or not x.isspace()]
    write_text(path.with_name(f"{path.name}.tokens.txt"), "".join(tokens))
    description = json.dumps(_description(config, reader), indent=1, ensure_ascii=False)
    write_text(path.with_name(f"{path.name}.json"), description + "\n")


def _speakers(config: Config, symbols: Symbols) -> list[str]:
    """By the clients' ids, whose default is 0."""
    return sorted(symbols.speakers, key=lambda name: name != default_speaker(config))


def _description(config: Config, reader: TextReader) -> dict[str, Any]:
    speakers = _speakers(config, reader.symbols)
    return {
        "audio": {"sample_rate": config.features.sample_rate_hz},
        "espeak": {"voice": espeak_voice(config.text.language)},
        "phoneme_type": "espeak" if config.text.phonemes else "text",
        "hop_length": config.features.hop_samples,
        "num_symbols": len(reader.names),
        "num_speakers": max(len(speakers), 1),
        "speaker_id_map": {name: index for index, name in enumerate(speakers)},
        "phoneme_id_map": {name: [row] for name, row in reader.id_map().items()},
    }


def _sherpa_metadata(config: Config, reader: TextReader) -> dict[str, str]:
    metadata = {
        "model_type": "vits",  # the kind whose inputs are Piper's
        "comment": "piper",
        "language": config.text.language,
        "sample_rate": config.features.sample_rate_hz,
        "n_speakers": max(len(reader.symbols.speakers), 1),
    }
    if config.text.phonemes:
        metadata |= {"voice": espeak_voice(config.text.language), "has_espeak": 1}
    else:
        metadata |= {"frontend": "characters", "use_eos_bos": 1, "eos_id": reader.ids[CLOSING]}
    return {key: str(value) for key, value in metadata.items()}


def _graph(
    config: Config, network: Tacotron2, vocoder: Generator | SourceFilter, reader: TextReader
) -> onnx.ModelProto:
    g, features = Builder(), config.features
    inputs: dict[str, tuple[int, list[Any]]] = {
        "input": (INT, [1, "ids"]),
        "input_lengths": (INT, [1]),
        "scales": (FLOAT, [3]),  # noise, length, noise width
    }
    speaker, names = g.Identity([0]), reader.symbols.speakers
    if len(names) > 1:
        inputs["sid"] = INT, [1]
        speaker = g.Gather(list(map(names.index, _speakers(config, reader.symbols))), "sid")
    stretch = g.Clip(g.Gather("scales", 1), 1 / FASTEST, 1 / SLOWEST)
    pause = g.Cast(g.Round(g.Mul(stretch, PAUSE_SECONDS * features.sample_rate_hz)), to=INT)

    def next_sentence(rest: Value, earlier: Value) -> list[Value]:
        length = reader.sentence_length(g, rest)
        ids = reader.known_symbols(g, g.cut(rest, 0, length))

        def speak(audio: Value) -> list[Value]:
            seconds = g.Add(
                g.ReduceSum(reader.lookup(g, ids, cap_seconds), keepdims=0), CAP_SECONDS
            )
            cap = g.Cast(g.Mul(seconds, features.frames_per_second), to=INT)
            mel = networks.tacotron2(g, network, reader.close(g, ids), cap, speaker)
            if isinstance(vocoder, Generator):
                wave = networks.hifigan(g, vocoder, _stretched(g, mel, stretch))
            else:
                wave = source_filter(g, vocoder, _stretched(g, mel, stretch))
            silence = g.ConstantOfShape(g.Reshape(pause, [1]))
            return [g.Identity(True), g.Concat(audio, silence, wave, axis=0)]

        # One round or none: marks alone are not spoken.
        (audio,) = g.loop(reader.has_words(g, ids), [(FLOAT, earlier)], speak)
        return [g.Less(length, g.length(rest)), g.cut(rest, length), audio]

    text = reader.read(g, g.cut(g.Reshape("input", [-1]), 0, "input_lengths"))
    _, audio = g.loop(g.length(text), [(INT, text), (FLOAT, torch.zeros(0))], next_sentence)
    # The first sentence needs no pause. The client fails on no samples, so some silence follows.
    audio = g.Concat(g.cut(audio, pause), torch.zeros(features.hop_samples), axis=0)
    return g.model(inputs, g.Reshape(audio, [1, 1, 1, -1]), [1, 1, 1, "samples"])


def _stretched(g: Builder, mel: Value, stretch: Value) -> Value:
    """As `change_speed` does it."""
    last = g.Sub(g.length(mel), 1)
    count = g.Ceil(g.Mul(g.Cast(g.length(mel), to=FLOAT), stretch))
    positions = g.Div(g.Range(0.0, count, 1.0), stretch)
    rows = g.Cast(positions, to=INT)
    before, after = (g.Gather(mel, g.Min(g.Add(rows, offset), last)) for offset in (0, 1))
    fractions = g.Unsqueeze(g.Sub(positions, g.Floor(positions)), [1])
    return g.Add(before, g.Mul(g.Sub(after, before), fractions))
