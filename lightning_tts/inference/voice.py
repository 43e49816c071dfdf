"""Text to speech."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np

from lightning_tts.audio.speed import FASTEST, PAUSE_SECONDS, SLOWEST, change_speed
from lightning_tts.errors import UserError, needs_extra, warn
from lightning_tts.files import write_text
from lightning_tts.inference.loading import LoadedModel, export_model, load_model
from lightning_tts.inference.voice_card import voice_card
from lightning_tts.models.hifigan.checkpoints import save_hifigan
from lightning_tts.models.layers import device_of, seeded
from lightning_tts.models.tacotron2.int8 import use_int8
from lightning_tts.models.tacotron2.network import Speech, Tacotron2
from lightning_tts.reading import read_text
from lightning_tts.runs.folder import RunFolder
from lightning_tts.synthesis.generation import StreamedSentence, generate_speech
from lightning_tts.synthesis.omissions import describe_omission
from lightning_tts.tasks import Speaks, Tacotron2Task
from lightning_tts.text.lexicon import parse_lexicon, respell
from lightning_tts.text.sentences import split_sentences
from lightning_tts.text.speakers import choose_speaker
from lightning_tts.vocoders.downloads import URLS, settings_for_named_vocoders
from lightning_tts.vocoders.loading import BUNDLED, HiFiGAN, Vocoder, bundled_vocoder, load_vocoder

_SENTENCES_AT_ONCE = 16
_SENTENCES_PLOTTED = 6
_LONGEST_PAUSE_SECONDS = 10
_PARAGRAPH_PAUSES = 2.4  # the pause before a paragraph, in pauses between sentences


class Voice:
    """A trained Tacotron2 with a vocoder: `Voice.load(folder).synthesize("Hello.")`."""

    def __init__(self, model: LoadedModel, vocoder: Vocoder, source: Path) -> None:
        self._model = model
        self._task, self._network, self._batcher, _ = model
        self._vocoder = vocoder
        self._source = source

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        device: str | None = None,
        memory_limit: str | None = None,
        vocoder: str | Path | None = None,
        checkpoint: str = "last",
        int8: bool = False,
    ) -> "Voice":
        """Load a voice.

        Args:
            path: "english-small", a run folder, a saved model's folder, a `.ckpt` file, or a
                Tacotron2 file of NVIDIA's or torchaudio's.
            device: Such as "cpu" or "cuda:1". By default a GPU, if torch can use one.
            memory_limit: Such as "1GB".
            vocoder: A HiFi-GAN generator's file, "hifigan-ljspeech", "hifigan-universal" or
                "griffin-lim". By default the one bundled with the voice, or else Griffin-Lim.
            checkpoint: Of a run: "last", "best" or "average".
            int8: Decode with 8-bit weights, on the CPU, which is faster for a large voice.
        """
        if int8 and device not in (None, "cpu"):
            raise UserError(f"int8 runs on the CPU, not on {device}. Leave one of them out.")
        path, device = Path(path), "cpu" if int8 else device
        model = load_model(path, device, Speaks, checkpoint, memory_limit)
        if int8:
            use_int8(_tacotron2(model, "int8").decoder)
        features, choice = model.task.config.features, vocoder or bundled_vocoder(path)
        return cls(model, load_vocoder(choice, features, device_of(model.network)), path)

    def export(self, target: str | Path) -> Path:
        """Write the voice for use elsewhere, and return `target`.

        Args:
            target: A new folder, for the saved model, its card and any HiFi-GAN that it has. Or
                `FILE.onnx`, for a voice in Piper's format, which needs a HiFi-GAN.
        """
        target = Path(target)
        if target.suffix.lower() != ".onnx":
            export_model(self._model, target)
            if isinstance(self._vocoder, HiFiGAN):
                save_hifigan(target / BUNDLED, self._vocoder.generator, self._task.config.features)
            card = voice_card(self._model, self._vocoder, RunFolder(self._source))
            write_text(target / "README.md", card)
            return target
        if not isinstance(self._network, Tacotron2):
            return export_model(self._model, target)
        if not isinstance(self._vocoder, HiFiGAN):
            remedy = f"--vocoder {' or '.join(URLS)}, or a HiFi-GAN generator's file"
            if settings_for_named_vocoders(self._task.config.features):
                remedy = (
                    "--vocoder with the file of a HiFi-GAN for this voice's features, which "
                    f"{' and '.join(URLS)} do not fit"
                )
            raise UserError(f"{target}: an ONNX voice needs a neural vocoder. Give {remedy}.")
        with needs_extra("onnx", "exporting to ONNX"):
            from lightning_tts.export.piper.voice import export_piper
        task = self._task
        export_piper(target, task.config, task.symbols, self._network, self._vocoder.generator)
        return target

    @property
    def sample_rate_hz(self) -> int:
        return self._task.config.features.sample_rate_hz

    @property
    def speakers(self) -> list[str]:
        """Empty for a voice that has learnt only one."""
        return list(self._task.symbols.speakers)

    def synthesize(
        self,
        text: str,
        *,
        speaker: str | None = None,
        speed: float = 1.0,
        pause_seconds: float | None = None,
        lexicon: str | Path | Mapping[str, str] | None = None,
        seed: int = 0,
        attention_window: bool = True,
    ) -> np.ndarray:
        """Speak a text. The same text and seed give the same audio.

        Args:
            text: Of any length. A blank line is a longer pause.
            speaker: One of `speakers`, if there are several.
            speed: From 0.25 to 4. The pitch stays the same.
            pause_seconds: Between sentences, up to 10. By default 0.25, divided by the speed.
            lexicon: How to say certain words: a mapping, or a file of `written = spoken` lines.
            seed: Another seed gives another take.
            attention_window: Keep attention moving forward through the text.

        Returns:
            Mono float32 of shape (samples,), at `sample_rate_hz`.
        """
        chunks = self.stream(
            text,
            speaker=speaker,
            speed=speed,
            pause_seconds=pause_seconds,
            lexicon=lexicon,
            seed=seed,
            attention_window=attention_window,
        )
        return np.concatenate(list(chunks))

    def stream(
        self,
        text: str,
        *,
        speaker: str | None = None,
        speed: float = 1.0,
        pause_seconds: float | None = None,
        lexicon: str | Path | Mapping[str, str] | None = None,
        seed: int = 0,
        attention_window: bool = True,
        plot: str | Path | None = None,
    ) -> Iterator[np.ndarray]:
        """The samples of `synthesize` in chunks, the first of them after a few decoder steps.

        The other arguments are those of `synthesize`. `plot` is a PNG file to write, with
        the first sentences' attention and spectrogram.
        """
        _require_within("--speed", speed, SLOWEST, FASTEST)
        pause = PAUSE_SECONDS / speed if pause_seconds is None else pause_seconds
        _require_within("--pause", pause, 0, _LONGEST_PAUSE_SECONDS)
        index, config = choose_speaker(self.speakers, speaker), self._task.config
        if isinstance(lexicon, (str, Path)):
            lexicon = parse_lexicon(read_text(Path(lexicon)), lexicon)
        text = respell(text, lexicon or {}, config.text.language)
        sentences = split_sentences(text, config.text, self._task.symbols)

        plotted: list[Speech] = []
        decoded = self._decode([s.text for s in sentences], index, seed, attention_window)
        for number, (sentence, source) in enumerate(zip(sentences, decoded, strict=True)):
            if number and pause:
                seconds = pause * _PARAGRAPH_PAUSES if sentence.opens_paragraph else pause
                yield np.zeros(round(seconds * self.sample_rate_hz), dtype=np.float32)
            mels = change_speed([source.mel] if isinstance(source, Speech) else source, speed)
            for wave in self._vocoder.stream(mels, seed + number):
                yield wave.numpy()
            speech = source if isinstance(source, Speech) else source.speech
            if fault := describe_omission(sentence.text, speech, config.features.frames_per_second):
                window = "" if attention_window else "leave out --no-attention-window, "
                warn(f"{fault} To mend it, {window}try another --seed, or reword the sentence.")
            if plot and number < _SENTENCES_PLOTTED:
                plotted.append(speech)
                if len(plotted) == min(len(sentences), _SENTENCES_PLOTTED):
                    self._plot([s.text for s in sentences[: len(plotted)]], plotted, Path(plot))

    def _decode(
        self, texts: list[str], speaker: int, seed: int, attention_window: bool
    ) -> Iterator[Speech | StreamedSentence]:
        """Each text's log-mels, decoded when they are asked for.

        A batch is faster, but gives nothing until its end. So it holds no more text than has been
        spoken already, whose playback covers the wait.
        """
        task, network, batcher, _ = self._model
        first = characters_spoken = 0
        while first < len(texts):
            lengths = accumulate(map(len, texts[first : first + _SENTENCES_AT_ONCE]))
            count = max(sum(length <= characters_spoken for length in lengths), 1)
            group = texts[first : first + count]
            if isinstance(task, Tacotron2Task):
                task.attention_window = attention_window
            if count == 1 and isinstance(task, Tacotron2Task):
                network = _tacotron2(self._model, "streaming")
                yield StreamedSentence(task, network, batcher, group[0], speaker, seed + first)
            else:
                with seeded(device_of(self._network), seed + first):
                    spoken = generate_speech(task, network, batcher, group, [speaker] * count)
                yield from spoken
            first += count
            characters_spoken += sum(map(len, group))

    def _plot(self, texts: list[str], spoken: list[Speech], path: Path) -> None:
        from lightning_tts.synthesis.plots import plot_speech  # matplotlib is slow to import

        plot_speech(texts, spoken, self._task.config.features.frames_per_second, "Synthesis", path)


def _tacotron2(model: LoadedModel, purpose: str) -> Tacotron2:
    if not isinstance(model.network, Tacotron2):
        raise UserError(f"{purpose} needs a Tacotron2, and this voice is another network.")
    return model.network


def _require_within(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise UserError(f"{name} {value}: must be from {least:g} to {most:g}.")
