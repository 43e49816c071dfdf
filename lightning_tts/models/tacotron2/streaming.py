"""Free-running Tacotron2 on one text, a few steps at a time."""

import torch
from torch import Tensor

from lightning_tts.models.tacotron2.network import WINDOW_AHEAD, WINDOW_BEHIND, Speech, Tacotron2


class SpeechStream:
    """Gives the frames of `Tacotron2.generate` as soon as they are final."""

    @torch.no_grad()
    def __init__(
        self,
        network: Tacotron2,
        tokens: Tensor,
        max_frames: int,
        attention_window: bool,
        speaker: Tensor,
    ) -> None:
        """tokens: (1, tokens). speaker: (1,)."""
        self.network = network
        self.attention_window = attention_window
        self.max_steps = -(-max_frames // network.decoder.reduction_factor)
        memory = network.encoder(tokens, tokens.new_tensor([tokens.shape[1]]))
        memory = network.add_speakers(memory, speaker)
        self.source, self.state = network.decoder.start(memory, torch.ones_like(tokens).bool())
        self.reached = tokens.new_zeros(1)
        self.frames = memory.new_zeros(1, 0, network.n_mels)  # before the postnet
        self.attention = memory.new_zeros(0, tokens.shape[1])
        self.speech = Speech(self.frames[0], self.attention, stopped=False)

    @property
    def is_finished(self) -> bool:
        return self.speech.stopped or len(self.attention) == self.max_steps

    @torch.no_grad()
    def advance(self, steps: int) -> Tensor:
        """Take up to `steps` steps. Returns the new log-mels, (frames, n_mels), which may be none.

        Nothing changes until the end, so a call that runs out of memory can be repeated.
        """
        network, state, reached, frames = self.network, self.state, self.reached, self.frames
        attention, stopped = self.attention, False
        for _ in range(min(steps, self.max_steps - len(attention))):
            visible = self.source
            if self.attention_window:
                reached = reached.maximum(state.history[:, 0].argmax(dim=1))
                visible = visible.around(reached, WINDOW_BEHIND, WINDOW_AHEAD)
            last = frames[:, -1] if len(attention) else frames.new_zeros(1, network.n_mels)
            new_frames, stop_logit, weights, state = network.decoder.step(last, visible, state)
            frames = torch.cat([frames, new_frames], dim=1)
            attention = torch.cat([attention, weights])
            if stopped := bool(stop_logit > 0):
                break

        # The postnet looks both ways, so the last frames wait for those that follow them.
        reach, done = network.postnet.reach, len(self.speech.mel)
        is_finished = stopped or len(attention) == self.max_steps
        end = max(frames.shape[1] - (0 if is_finished else reach), done)
        start = max(done - reach, 0)
        window = frames[:, start:]
        refined = network.postnet(window, torch.ones_like(window[..., 0]).bool())
        mel = network.sharpen(network.to_log_mel(refined[0, done - start : end - start]))
        self.speech = Speech(torch.cat([self.speech.mel, mel]), attention, stopped)
        self.state, self.reached, self.frames, self.attention = state, reached, frames, attention
        return mel
