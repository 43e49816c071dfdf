"""Train Conformer CTC on the Corpus of Spontaneous Japanese.

python recipes/csj/train.py --devices 4 data.root=CSJ
"""

from lightning_tts.cli import train_recipe

if __name__ == "__main__":
    train_recipe("csj")
