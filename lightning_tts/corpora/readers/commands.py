"""Audio that a corpus gives as a shell command: run once, if allowed, and kept in the cache."""

import os
import re
from pathlib import Path
from subprocess import DEVNULL, PIPE, run

from lightning_tts.corpora.corpus import Corpus, CorpusError, Place
from lightning_tts.files import atomic_write, cache_dir, digest

# Kaldi's CSJ recipe lists every talk this way.
_CAT = re.compile(r"""cat\s+(?:'([^']+)'|"([^"$`]+)"|([^\s'"$`|;&<>*?~]+))""")


def catted_file(command: str) -> str | None:
    """The file of `cat FILE`, which can be read in place with no shell."""
    match = _CAT.fullmatch(command.strip())
    return "".join(match.groups("")) if match else None


def audio_from_command(corpus: Corpus, place: Place, command: str, folder: Path) -> Path:
    if not corpus.config.allow_commands:
        raise CorpusError(
            place,
            f"the audio comes from the shell command {command[:200]!r}, which was not run. "
            "If you trust this corpus, set data.allow_commands=true.",
        )
    for word in command.split():
        if os.path.isfile(folder / word.strip("'\"")):
            corpus.watch(folder / word.strip("'\""))
    path = cache_dir("audio") / f"{digest([command, folder])}.wav"
    with atomic_write(path) as file:
        result = run(command, shell=True, cwd=folder, stdin=DEVNULL, stdout=file, stderr=PIPE)
        if result.returncode:
            stderr = result.stderr.decode(errors="replace").strip()[-300:]
            raise CorpusError(
                place,
                f"{command[:200]!r} failed in {folder} with status {result.returncode}: {stderr}. "
                "Repair the command, or delete the line.",
            )
    return path
