"""Finds each recording's script, and writes the corpus."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lightning_tts.alignment.script import ALWAYS, Line, script_of_lines
from lightning_tts.audio.files import AudioError, AudioFile, read_header, stream_audio, write_wav
from lightning_tts.config.schema import DataConfig
from lightning_tts.corpora.corpus import TRAIN, Corpus
from lightning_tts.corpora.readers.subtitles import read_cues
from lightning_tts.corpora.readers.text_files import decode_unicode
from lightning_tts.errors import Stopped, UserError, warn
from lightning_tts.files import write_text
from lightning_tts.inference.loading import load_model
from lightning_tts.log import command_line, logger
from lightning_tts.models.ctc.network import CTCNetwork
from lightning_tts.segmentation.page import MANIFEST, describe_left_out, write_page
from lightning_tts.segmentation.recording import segment_recording
from lightning_tts.tasks import CTCTask

_SCRIPT_SUFFIXES = (".srt", ".vtt", ".txt")  # in order of preference
_MAX_PRINTED = 20


def segment(
    paths: Sequence[Path],
    folder: Path,
    model: Path,
    device: str,
    memory_limit: str | None,
    language: str | None = None,
) -> None:
    # Every input is read first, so that a bad one is named before hours of work.
    script_files = [_script_file(path) for path in paths]
    texts = list(map(_read_lines, script_files))
    recordings = [_readable(path, folder / "audio" / f"{n}.wav") for n, path in enumerate(paths, 1)]
    task, network, batcher, _ = load_model(model, device, CTCTask, "last", memory_limit, language)
    assert isinstance(task, CTCTask) and isinstance(network, CTCNetwork)
    scripts = [
        script_of_lines(lines, task, file) for file, lines in zip(script_files, texts, strict=True)
    ]
    results = []
    with suppress(KeyboardInterrupt):  # The recordings that are finished are still written.
        for audio, script in zip(recordings, scripts, strict=True):
            results.append(result := segment_recording(audio, script, task, network, batcher))
            minutes = sum(clip.end - clip.start for clip in result.clips) / 60
            logger.info(
                f"{len(result.clips):,} clips hold {minutes:.1f} of {audio.seconds / 60:.1f} "
                f"minutes. Stretches left out: {len(result.left_out):,}."
            )
            for stretch in result.left_out[:_MAX_PRINTED]:
                logger.info(f"  {describe_left_out(stretch)[:150]}")
    if not results:
        raise KeyboardInterrupt
    rows = [
        {
            "audio_filepath": result.audio.path,
            "offset": clip.start,
            "duration": round(clip.end - clip.start, 3),
            "text": clip.text,
        }
        for result in results
        for clip in result.clips
    ]
    if not rows:
        raise UserError(
            f"{script_files[0]}: no part of it was heard in its recording. Is it the right text? "
            "For another language than the recogniser's, give --model and --language."
        )
    write_text(folder / MANIFEST, "".join(json.dumps(x, ensure_ascii=False) + "\n" for x in rows))
    write_page(folder / "review.html", results)
    if len(results) < len(paths):
        raise Stopped(f"stopped early. {folder} holds {len(results)} of {len(paths)} recordings.")
    is_english = task.config.text.language == "en"
    start = "model.init_from=english-small" if is_english else "--config=small"
    train = ["lightning-tts", "train", "ljspeech", start, f"data.root={folder}"]
    logger.info(f"{folder / 'review.html'} plays the doubtful clips and all that is left out.")
    logger.info(f"To train a voice: {command_line(train)}")


def _script_file(audio: Path) -> Path:
    if not audio.is_file():
        raise UserError(f"{audio}: there is no such file.")
    beside = {x.suffix.lower(): x for x in audio.parent.iterdir() if x.stem == audio.stem}
    found = [beside[suffix] for suffix in _SCRIPT_SUFFIXES if suffix in beside]
    if not found:
        raise UserError(
            f"{audio}: has no text beside it. Save that as {audio.stem}.txt, .srt or .vtt."
        )
    if len(found) > 1:
        warn(f"{found[0].name} is used as the text, and {found[1].name} is not.")
    return found[0]


def _read_lines(path: Path) -> list[Line]:
    if path.suffix.lower() == ".txt":
        lines = decode_unicode(path.read_bytes(), path).split("\n")
        return [Line(number, line, ALWAYS) for number, line in enumerate(lines, 1)]
    corpus = Corpus(DataConfig())
    cues = sorted(read_cues(corpus, path, TRAIN), key=lambda cue: cue.start_ms)
    for problem in corpus.problems:
        warn(f"{problem.place}: {problem.cause} ({problem.action}).")
    return [Line(x.place.line or 0, x.text, (x.start_ms / 1000, x.end_ms / 1000)) for x in cues]


def _readable(path: Path, copy: Path) -> AudioFile:
    """A corpus skips a file that is cut off, so what such a file holds is written to `copy`."""
    try:
        return read_header(path.resolve())
    except AudioError:
        with stream_audio(path, allow_cut_off=True) as stream:
            write_wav(copy, (chunk.mean(axis=1) for chunk in stream.chunks), stream.rate_hz)
        return read_header(copy.resolve())
