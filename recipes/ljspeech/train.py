"""Train Tacotron2 on LJSpeech.

python recipes/ljspeech/train.py data.root=LJSpeech-1.1 memory.limit=2GB
"""

from lightning_tts.cli import train_recipe

if __name__ == "__main__":
    train_recipe("ljspeech")
