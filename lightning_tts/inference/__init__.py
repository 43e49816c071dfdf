"""Using a trained model, without Lightning."""

from lightning_tts.decoding.search import Search as Search
from lightning_tts.inference.recognizer import Recognizer as Recognizer
from lightning_tts.inference.voice import Voice as Voice
