"""Other people's models with random weights, and files in the formats that they publish."""

import re

import torch
import torchaudio

from lightning_tts.config.schema import Config, RecipeConfig
from lightning_tts.models.tacotron2.settings import Tacotron2Config
from lightning_tts.saved_models.folder import save_model
from lightning_tts.tasks import make_task
from lightning_tts.text.symbols import Symbols

SMALL_TACOTRON2 = {
    "symbol_embedding_dim": 16,
    "encoder_embedding_dim": 16,
    "decoder_rnn_dim": 24,
    "attention_rnn_dim": 24,
    "attention_hidden_dim": 8,
    "attention_location_n_filter": 4,
    "prenet_dim": 12,
    "postnet_embedding_dim": 10,
}


def peer_tacotron2(**sizes):
    torch.manual_seed(0)
    peer = torchaudio.models.Tacotron2(decoder_max_step=12, decoder_early_stopping=False, **sizes)
    for layer in peer.modules():
        if isinstance(layer, torch.nn.BatchNorm1d):
            for x in (layer.running_mean, layer.running_var, layer.weight.data, layer.bias.data):
                x.uniform_(0.5, 1.0)
    peer.decoder.gate_layer.bias.data.fill_(-5)
    return peer.eval()


def write_nvidia_file(peer, path, prefix=""):
    """NVIDIA's model is torchaudio's, with each convolution and linear layer in a wrapper."""
    weights = {}
    for name, x in peer.state_dict().items():
        owner, _, leaf = name.rpartition(".")
        kind = type(peer.get_submodule(owner))
        wrapper = {torch.nn.Conv1d: ".conv", torch.nn.Linear: ".linear_layer"}.get(kind, "")
        weights[f"{prefix}{owner}{wrapper}.{leaf}"] = x
    assert len(weights) == 84
    checkpoint = {"iteration": 1, "state_dict": weights, "learning_rate": 1e-3}
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    return path


def peer_hifigan(channels=32):
    import transformers

    torch.manual_seed(0)
    config = transformers.SpeechT5HifiGanConfig(
        upsample_initial_channel=channels,
        upsample_rates=[8, 8, 2, 2],
        normalize_before=False,
        upsample_kernel_sizes=[16, 16, 4, 4],
    )
    peer = transformers.SpeechT5HifiGan(config).eval()
    for layer in peer.modules():  # Its own start is so small that every layer is all but linear.
        if isinstance(layer, (torch.nn.Conv1d, torch.nn.ConvTranspose1d)):
            layer.reset_parameters()
            layer.weight.data *= 1.7
    return peer


def write_random_voice(folder, letters=" .,abc", speakers=(), stop_bias=-99, **settings):
    """A tiny saved voice of ours. Its attention is sharp, and moves."""
    sizes = dict.fromkeys(["encoder_dim", "prenet_dim", "decoder_dim", "attention_dim"], 12)
    sizes |= {"postnet_dim": 8, "reduction_factor": 5, "use_dropout": False}
    config = Config(recipe=RecipeConfig("ljspeech"), model=Tacotron2Config(**sizes | settings))
    names = ["<blank>", "<end>", *letters, *(f"<speaker {name}>" for name in speakers)]
    task = make_task(config, Symbols(names))
    torch.manual_seed(0)
    network = task.build_network()
    network.decoder.stop.bias.data.fill_(stop_bias)
    network.decoder.score.weight.data *= 5
    network.decoder.frames.weight.data *= 5
    save_model(folder, task.config, task.symbols.names, network.state_dict(), 0)
    return folder


def write_hifigan_file(peer, path):
    """With weight norm, and directions that are not of the weights' own length."""
    weights = {}
    for name, x in peer.named_parameters():
        name = re.sub("^upsampler", "ups", name)
        if name.endswith("weight"):
            weights[f"{name}_g"] = x.data.norm(dim=(1, 2), keepdim=True)
            weights[f"{name}_v"] = x.data * (1 + torch.rand(len(x), 1, 1))
        else:
            weights[name] = x.data
    assert len(weights) == 234
    torch.save({"generator": weights}, path)
    return path
