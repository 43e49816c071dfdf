"""CMU's AN4: spelled words and numbers. `etc/` holds the texts and `wav/` the audio."""

import re
from pathlib import Path

from lightning_tts.corpora.corpus import TRAIN, Corpus, Place
from lightning_tts.corpora.readers.clips import Clips
from lightning_tts.corpora.readers.text_files import read_lines


def is_an4(root: Path) -> bool:
    return (root / "etc/an4_train.transcription").is_file()


def read_an4(root: Path, corpus: Corpus) -> None:
    corpus.hold_out_speakers = True  # as in the test set, which shares none with training
    clips = Clips(corpus, root)
    for split in (TRAIN, "test"):
        path = root / f"etc/an4_{split}.transcription"
        # Each line ends with its clip's name, so the .fileids lists are not needed.
        for number, line in read_lines(corpus, path) if path.is_file() else []:
            place = Place(str(path), number)
            text, _, name = line.strip().rpartition("(")
            name = name.removesuffix(")").strip()
            if not line.strip().endswith(")") or "(" not in line:
                corpus.skip(place, "bad row", "expected `TEXT (clip name)`; repair it", split)
            elif (clip := clips.find(name)) is None:
                cause = f"{name}: the audio file is missing from {root / 'wav'}"
                corpus.skip(place, "unreadable audio", cause, split)
            else:
                text = re.sub(r"</?s>|<sil>", " ", text)
                corpus.add(place, name, clip.path, text, split=split, speaker=clip.path.parent.name)
