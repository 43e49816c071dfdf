"""Cuts each recording into clips, and writes the corpus."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lightning_tts.alignment.script import script_of_lines
from lightning_tts.audio.files import (
    AudioError,
    AudioFile,
    read_header,
    stream_audio,
    to_mono,
    write_wav,
)
from lightning_tts.errors import Stopped, UserError
from lightning_tts.files import write_text
from lightning_tts.inference.loading import load_model
from lightning_tts.log import command_line, logger
from lightning_tts.models.ctc.network import CTCNetwork
from lightning_tts.segmentation.page import MANIFEST, describe_left_out, write_page
from lightning_tts.segmentation.recording import segment_recording
from lightning_tts.segmentation.scripts import find_script, read_script_lines
from lightning_tts.tasks import CTCTask

_MAX_PRINTED = 20


def segment(
    paths: Sequence[Path],
    folder: Path,
    model: Path,
    device: str,
    memory_limit: str | None,
    text_file: Path | None = None,
    language: str | None = None,
) -> None:
    """`text_file` is the script of every recording. Without it, each has its own beside it."""
    # Every input is read first, so that a bad one is named before hours of work.
    script_files = [text_file or find_script(path) for path in paths]
    texts = {file: read_script_lines(file) for file in dict.fromkeys(script_files)}
    recordings = [_readable(path, folder / "audio" / f"{n}.wav") for n, path in enumerate(paths, 1)]
    task, network, batcher, _ = load_model(model, device, CTCTask, "last", memory_limit, language)
    assert isinstance(task, CTCTask) and isinstance(network, CTCNetwork)
    scripts = {file: script_of_lines(lines, task, file) for file, lines in texts.items()}
    results = []
    with suppress(KeyboardInterrupt):  # The recordings that are finished are still written.
        for audio, file in zip(recordings, script_files, strict=True):
            result = segment_recording(audio, scripts[file], task, network, batcher)
            results.append(result)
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
            "audio_filepath": _path_from(folder, result.audio.path),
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
    start = "model.init_from=english" if is_english else "--config=small"
    train = ["lightning-tts", "train", "ljspeech", start, f"data.root={folder}"]
    logger.info(f"{folder / 'review.html'} plays the doubtful clips and all that is left out.")
    logger.info(f"To train a voice: {command_line(train)}")


def _path_from(folder: Path, audio: str) -> str:
    """Relative where one folder holds both, so that it can be renamed or copied."""
    is_shared = folder.resolve().parts[:2] == Path(audio).parts[:2]
    return Path(os.path.relpath(audio, folder.resolve())).as_posix() if is_shared else audio


def _readable(path: Path, copy: Path) -> AudioFile:
    """A corpus skips a file that is cut off, so what such a file holds is written to `copy`."""
    try:
        return read_header(path.parent.resolve() / path.name)
    except AudioError:
        with stream_audio(path, allow_cut_off=True) as stream:
            write_wav(copy, map(to_mono, stream.chunks), stream.rate_hz)
        return read_header(copy.resolve())
