"""Using a trained model, without Lightning."""

from lightning_tts.inference.recognizer import Recognizer
from lightning_tts.inference.search import Search
from lightning_tts.inference.voice import Voice

__all__ = ["Recognizer", "Search", "Voice"]
