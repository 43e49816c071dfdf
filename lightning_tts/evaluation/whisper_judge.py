"""Whisper, for measuring how intelligible speech is."""

import torch
import torch.nn.functional as F

from lightning_tts.audio.features import resample
from lightning_tts.errors import UserError, first_line, needs_extra
from lightning_tts.text.normalization.normalize import normalize

_RATE_HZ = 16_000
_MARGIN_SAMPLES = 3200  # it misses a word that starts at once
_TOKENS_PER_SECOND = 10  # a cap, since on noise it may repeat itself without end


def has_digit_or_sign(token: str) -> bool:
    """Such tokens are suppressed: "one two" written as 12 would be scored as "twelve"."""
    return not token.startswith("<|") and not set(token).isdisjoint("0123456789$£€%")


class WhisperRecognizer:
    """Runs on the CPU, which leaves a small card to the voice."""

    def __init__(self, name: str, language: str) -> None:
        with needs_extra("whisper", "--whisper"):
            import transformers
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self._processor = transformers.WhisperProcessor.from_pretrained(name)
            self._model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise UserError(f"--whisper {name}: cannot be loaded. {first_line(error)}") from None
        self._language, generation = language, self._model.generation_config
        code = language.partition("_")[0]
        is_known = f"<|{code}|>" in (getattr(generation, "lang_to_id", None) or {})
        self._options = {"language": code} if is_known else {}
        tokenizer = self._processor.tokenizer
        numeric = [
            token
            for name, token in tokenizer.get_vocab().items()
            if has_digit_or_sign(tokenizer.convert_tokens_to_string([name]))
        ]
        generation.suppress_tokens = sorted({*(generation.suppress_tokens or []), *numeric})

    def transcribe(self, wave: torch.Tensor, rate_hz: int) -> str:
        """The words in mono samples, normalised and without punctuation."""
        audio = F.pad(resample(wave, rate_hz, _RATE_HZ), (_MARGIN_SAMPLES, _MARGIN_SAMPLES))
        inputs = self._processor(audio=audio.numpy(), sampling_rate=_RATE_HZ, return_tensors="pt")
        room = self._model.config.max_target_positions - 4  # after the prompt
        most = min(int(_TOKENS_PER_SECOND * len(audio) / _RATE_HZ) + 4, room)
        tokens = self._model.generate(**inputs, **self._options, max_new_tokens=most)
        text = self._processor.batch_decode(tokens, skip_special_tokens=True)[0]
        return normalize(text, self._language, keep_punctuation=False)
