"""What the report shows of a validation: some records, or a voice's speech."""

from contextlib import suppress
from pathlib import Path

from torch import nn

from lightning_tts.audio.files import AudioError, write_wav
from lightning_tts.corpora.corpus import Utterance
from lightning_tts.data.cuts import load_wave
from lightning_tts.memory.micro_batches import MicroBatcher
from lightning_tts.models.layers import device_of, seeded
from lightning_tts.models.tacotron2.network import Speech
from lightning_tts.synthesis.generation import generate_speech
from lightning_tts.synthesis.plots import plot_speech
from lightning_tts.tasks.base import Metrics, Record, Task
from lightning_tts.text.speakers import default_speaker, speaker_index, speaker_of
from lightning_tts.vocoders.loading import load_vocoder

_NUM_PLAYED = 2


def write_spoken_samples(
    task: Task, network: nn.Module, batcher: MicroBatcher, utterances: list[Utterance], stem: Path
) -> tuple[list[Record], Metrics]:
    """The names of their files begin with `stem`. Also returns how many stopped by themselves."""
    texts = [utterance.text for utterance in utterances]
    speakers = [speaker_index(task.symbols, u, default_speaker(task.config)) for u in utterances]
    with seeded(device_of(network), task.config.seed):
        spoken = generate_speech(task, network, batcher, texts, speakers)
        samples = [
            _write_sample(task, utterances[n], speech, Path(f"{stem}-{n + 1}.wav"), n + 1)
            for n, speech in enumerate(spoken[:_NUM_PLAYED])
        ]
    return samples, {"stop_rate": sum(speech.stopped for speech in spoken) / len(spoken)}


def _write_sample(
    task: Task, utterance: Utterance, speech: Speech, audio: Path, number: int
) -> Record:
    features, image = task.config.features, audio.with_name(f"{audio.stem}-alignment.png")
    vocoder = load_vocoder(None, features, speech.mel.device)
    write_wav(audio, [vocoder(speech.mel).numpy()], features.sample_rate_hz)
    letters = "".join(c for c in utterance.text if not task.symbols.unknown(c))
    plot_speech([letters], [speech], features.frames_per_second, f"Step {task.step}", image)
    sample = {"text": utterance.written or utterance.text, "audio": audio.name, "image": image.name}
    if len(task.symbols.speakers) > 1:
        sample["speaker"] = speaker_of(utterance)
    with suppress(AudioError):  # Loading it for training or validation names the fault.
        wave = load_wave(utterance, features.sample_rate_hz)
        recording = audio.with_name(f"recording-{number}.wav")
        write_wav(recording, [wave.numpy()], features.sample_rate_hz)
        sample["recording"] = recording.name
    return sample
