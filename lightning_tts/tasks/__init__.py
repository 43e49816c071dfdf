"""A task owns what is particular to a kind of model."""

from lightning_tts.corpora.corpus import Utterance as Utterance
from lightning_tts.models.batch import Batch as Batch
from lightning_tts.tasks.base import Task as Task
from lightning_tts.tasks.base import make_task as make_task
from lightning_tts.tasks.ctc import CTCTask as CTCTask
from lightning_tts.tasks.protocols import Speaks as Speaks
from lightning_tts.tasks.protocols import Transcribes as Transcribes
from lightning_tts.tasks.tacotron2 import Tacotron2Task as Tacotron2Task
from lightning_tts.tasks.wav2vec2 import Wav2Vec2Task as Wav2Vec2Task
from lightning_tts.tasks.whisper import WhisperTask as WhisperTask
