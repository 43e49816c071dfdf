"""Put a trained run's model into the package, with its weights in fp16.

    python scripts/pack_model.py RUN NAME

The README.md in lightning_tts/voices/NAME has the commands that come before this one.
"""

import shutil
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

if __name__ == "__main__":
    source = Path(sys.argv[1], "model")
    folder = Path(__file__).parents[1] / "lightning_tts/voices" / sys.argv[2]
    weights = load_file(source / "model.safetensors")
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: x.half() for name, x in weights.items()}, folder / "model.safetensors")
    shutil.copyfile(source / "model.json", folder / "model.json")
