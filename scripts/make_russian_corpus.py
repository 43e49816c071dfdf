"""Lay out Debian's festvox-ru as LJSpeech is, with every tenth sentence as a test set.

python scripts/make_russian_corpus.py /usr/share/festival/voices/russian/msu_ru_nsh_clunits OUT
"""

import re
import shutil
import sys
from pathlib import Path

if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:])
    listing = (source / "etc/txt.done.data").read_text(encoding="utf-8")
    for number, (name, text) in enumerate(re.findall(r'\( (\S+) "(.*)" \)', listing), 1):
        folder = out / ("train" if number % 10 else "test")
        (folder / "wavs").mkdir(parents=True, exist_ok=True)
        shutil.copy(source / "wav" / f"{name}.wav", folder / "wavs")
        with (folder / "metadata.csv").open("a", encoding="utf-8") as rows:
            rows.write(f"{name}|{text.replace('+', '')}\n")  # The sign marks stress.
