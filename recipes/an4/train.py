"""Train Conformer CTC on AN4.

python recipes/an4/train.py --config small --download
"""

from lightning_tts.cli import train_recipe

if __name__ == "__main__":
    train_recipe("an4")
