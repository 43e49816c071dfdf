"""Text to speech."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np

from lightning_tts.audio.speed import FASTEST, PAUSE_SECONDS, SLOWEST, change_speed
from lightning_tts.errors import UserError, needs_extra, warn
from lightning_tts.files import digest, write_text
from lightning_tts.inference.loading import LoadedModel, export_model, load_model
from lightning_tts.inference.voice_card import voice_card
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
from lightning_tts.text.speakers import choose_speaker, default_speaker
from lightning_tts.vocoders.loading import BUNDLED, GriffinLim, Vocoder, load_vocoder

_SENTENCES_AT_ONCE = 16
_SENTENCES_PLOTTED = 6
_TAKES = 4  # of a sentence that skips words, ends early or does not stop
_LONGEST_PAUSE_SECONDS = 10
_PARAGRAPH_PAUSES = 2.4  # the pause before a paragraph, in pauses between sentences


class Voice:
    """A trained Tacotron2 with a vocoder: `Voice.load(folder).synthesize("Hello.")`.

    Attributes:
        faults: What is wrong with the speech of the last text, a sentence at a time.
    """

    def __init__(self, model: LoadedModel, vocoder: Vocoder, source: Path) -> None:
        self._model = model
        self._task, self._network, self._batcher, _ = model
        self._vocoder = vocoder
        self._source = source
        self.faults: list[str] = []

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
            path: "english", "english-small", a run folder, a saved model, a `.ckpt` file, or a
                Tacotron2 file of NVIDIA's or torchaudio's.
            device: Such as "cpu" or "cuda:1". By default a GPU, if torch can use one.
            memory_limit: Such as "1GB".
            vocoder: "source-filter", a run of `train vocoder`, "griffin-lim", a HiFi-GAN
                generator's file, "hifigan-ljspeech" or "hifigan-universal". By default the voice's
                own; or else "source-filter", if it fits the features; or else Griffin-Lim.
            checkpoint: Of a run: "last", "best" or "average".
            int8: Decode with 8-bit weights, on the CPU, which is faster for a large voice.
        """
        if int8 and device not in (None, "cpu"):
            raise UserError(f"int8 runs on the CPU, not on {device}. Leave one of them out.")
        path, device = Path(path), "cpu" if int8 else device
        model = load_model(path, device, Speaks, checkpoint, memory_limit)
        if int8:
            use_int8(_tacotron2(model, "int8").decoder)
        features, on = model.task.config.features, device_of(model.network)
        return cls(model, load_vocoder(vocoder, features, on, voice=path), path)

    def export(self, target: str | Path) -> Path:
        """Write the voice for use elsewhere, and return `target`.

        Args:
            target: A new folder, for the saved model, its card and any vocoder of its own. Or
                `FILE.onnx`, for a voice that Piper and sherpa-onnx speak.
        """
        target = Path(target)
        if target.suffix.lower() != ".onnx":
            export_model(self._model, target)
            if not isinstance(self._vocoder, GriffinLim) and self._vocoder.own_name:
                self._vocoder.save(target / BUNDLED)
            card = voice_card(self._model, self._vocoder, RunFolder(self._source))
            write_text(target / "README.md", card)
            return target
        if not isinstance(self._network, Tacotron2):
            return export_model(self._model, target)
        if isinstance(self._vocoder, GriffinLim):
            raise UserError(
                f"{target}: Griffin-Lim cannot go into an ONNX file. Give a --vocoder that fits "
                "this voice's features, such as a run of `lightning-tts train vocoder`."
            )
        with needs_extra("onnx", "exporting to ONNX"):
            from lightning_tts.export.piper.voice import export_piper
        task = self._task
        export_piper(target, task.config, task.symbols, self._network, self._vocoder.network)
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

        A sentence that skips words, ends early or does not stop is tried again, from other seeds.
        If no take is sound, the first is kept, with a warning and an entry in `faults`.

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
            live=False,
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
        live: bool = True,
    ) -> Iterator[np.ndarray]:
        """The samples of `synthesize` in chunks, the first of them after a few decoder steps.

        The other arguments are those of `synthesize`. `plot` is a PNG file to write, with
        the first sentences' attention and spectrogram. A `live` stream gives out its first
        sentences while they are decoded, so those cannot be tried again.
        """
        _require_within("--speed", speed, SLOWEST, FASTEST)
        pause = PAUSE_SECONDS / speed if pause_seconds is None else pause_seconds
        _require_within("--pause", pause, 0, _LONGEST_PAUSE_SECONDS)
        config = self._task.config
        index = choose_speaker(
            self.speakers, default_speaker(config) if speaker is None else speaker
        )
        if isinstance(lexicon, (str, Path)):
            lexicon = parse_lexicon(read_text(Path(lexicon)), lexicon)
        text = respell(text, lexicon or {}, config.text.language)
        sentences = split_sentences(text, config.text, self._task.symbols)

        plotted: list[Speech] = []
        self.faults = []
        decoded = self._decode([s.text for s in sentences], index, seed, attention_window)
        for number, (sentence, source) in enumerate(zip(sentences, decoded, strict=True)):
            if number and pause:
                seconds = pause * _PARAGRAPH_PAUSES if sentence.opens_paragraph else pause
                yield np.zeros(round(seconds * self.sample_rate_hz), dtype=np.float32)
            if has_retakes := isinstance(source, Speech) or not live:
                source = self._sound_take(sentence.text, source, index, seed + number)
            mels = change_speed([source.mel] if isinstance(source, Speech) else source, speed)
            for wave in self._vocoder.stream(mels, seed + number):
                yield wave.numpy()
            speech = source if isinstance(source, Speech) else source.speech
            if fault := self._fault(sentence.text, speech):
                self.faults.append(fault)
                remedy = "" if attention_window else "leave out --no-attention-window, "
                remedy += "" if has_retakes else "write to a file, "
                warn(f"{fault} To mend it, {remedy}reword it, or train the voice longer.")
            if plot and number < _SENTENCES_PLOTTED:
                plotted.append(speech)
                if len(plotted) == min(len(sentences), _SENTENCES_PLOTTED):
                    self._plot([s.text for s in sentences[: len(plotted)]], plotted, Path(plot))

    def _fault(self, text: str, speech: Speech) -> str | None:
        return describe_omission(text, speech, self._task.config.features.frames_per_second)

    def _sound_take(
        self, text: str, source: Speech | StreamedSentence, speaker: int, seed: int
    ) -> Speech | StreamedSentence:
        """The first take that has no fault, or else the first of all."""
        task, network, batcher, _ = self._model
        if self._fault(text, source if isinstance(source, Speech) else source.finish()):
            for number in range(1, _TAKES):
                with seeded(device_of(network), int(digest([seed, "take", number]), 16)):
                    (take,) = generate_speech(task, network, batcher, [text], [speaker])
                if not self._fault(text, take):
                    return take
        return source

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
