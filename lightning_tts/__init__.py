"""PyTorch Lightning recipes for Tacotron2 and CTC speech recognition.

The public API is what the `__all__` lists of this package and its subpackages name.
"""

from lightning_tts.errors import UserError

__version__ = "0.1.0"
__all__ = ["UserError", "__version__"]
