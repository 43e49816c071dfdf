"""Text to speech."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lightning_tts.errors import warn
from lightning_tts.inference.loading import device_of, load_for_inference
from lightning_tts.inference.speaking import seeded, speak
from lightning_tts.inference.vocoders import Vocoder, load_vocoder
from lightning_tts.memory.governor import Governor
from lightning_tts.models.tacotron2 import Speech
from lightning_tts.runs.saved_model import SavedModel
from lightning_tts.text.sentences import split_sentences

_SENTENCES_AT_ONCE = 16
_SENTENCES_PLOTTED = 6
_PAUSE_SECONDS, _PARAGRAPH_PAUSE_SECONDS = 0.25, 0.6


class Voice:
    """A trained Tacotron2 with a vocoder: `Voice.load(folder).synthesize("Hello.")`."""

    def __init__(self, model: SavedModel, governor: Governor, vocoder: Vocoder) -> None:
        self._model, self._governor, self._vocoder = model, governor, vocoder

    @classmethod
    def load(
        cls, path: str | Path, *, device: str | None = None, memory_limit: str | None = None,
        vocoder: str | Path | None = None,
    ) -> "Voice":  # fmt: skip
        """path: a run folder or a saved model. device: by default a GPU if there is one.

        vocoder: a HiFi-GAN generator's checkpoint; by default Griffin-Lim is used.
        """
        model, governor = load_for_inference(path, device, "tts", memory_limit=memory_limit)
        return cls(model, governor, load_vocoder(vocoder, model.config.features, device_of(model)))

    @property
    def sample_rate_hz(self) -> int:
        return self._model.config.features.sample_rate_hz

    def synthesize(self, text: str, *, seed: int = 0, attention_window: bool = True) -> np.ndarray:
        """Mono float32 samples at `sample_rate_hz`. The same text and seed give the same audio.

        attention_window: keep attention moving forward through the text.
        """
        return np.concatenate(list(self.stream(text, seed=seed, attention_window=attention_window)))

    def stream(
        self, text: str, *, seed: int = 0, attention_window: bool = True,
        plot: str | Path | None = None,
    ) -> Iterator[np.ndarray]:  # fmt: skip
        """The samples of `synthesize` in pieces, so that memory does not grow with the text.

        plot: a PNG file for the first sentences' attention and spectrogram.
        """
        model, rate = self._model, self._model.config.features.frames_per_second
        sentences = split_sentences(text, model.config.text, model.symbols)
        for first in range(0, len(sentences), _SENTENCES_AT_ONCE):
            group = sentences[first : first + _SENTENCES_AT_ONCE]
            with seeded(device_of(model), seed + first):
                texts = [sentence.text for sentence in group]
                spoken = speak(model, self._governor, texts, attention_window=attention_window)
                waves = [self._vocoder(speech.mel).numpy() for speech in spoken]
            if plot and not first:
                self._plot(spoken[:_SENTENCES_PLOTTED], Path(plot))
            for sentence, speech, wave in zip(group, spoken, waves, strict=True):
                if not speech.stopped:
                    cut = f"it was cut at {len(speech.mel) / rate:.1f} s"
                    warn(f"the voice did not stop on {sentence.text!r}; {cut}.")
                if sentence is not sentences[0]:
                    pause = _PARAGRAPH_PAUSE_SECONDS if sentence.opens_paragraph else _PAUSE_SECONDS
                    yield np.zeros(int(pause * self.sample_rate_hz), dtype=np.float32)
                yield wave

    def _plot(self, spoken: list[Speech], path: Path) -> None:
        from lightning_tts.inference.plots import plot_speech  # matplotlib is slow to import

        plot_speech(spoken, self._model.config.features.frames_per_second, "Synthesis", path)
