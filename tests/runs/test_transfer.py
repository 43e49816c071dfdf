import json
import os
import shutil

import pytest
import soundfile
import torch
import torch.nn.functional as F
import torchaudio
from peers import (
    SMALL_TACOTRON2,
    peer_hifigan,
    peer_tacotron2,
    write_hifigan_file,
    write_nvidia_file,
)
from support import (
    generate,
    invoke,
    make_batch,
    tiny_config,
    tone_corpus,
    train,
    with_baseline_asr,
    with_baseline_tts,
)

from lightning_tts import UserError, Voice
from lightning_tts.config import load_config
from lightning_tts.inference.loading import load_model
from lightning_tts.text.symbols import Symbols
from lightning_tts.training import CTCModule, SpeechDataModule, Tacotron2Module


def without_prenet_dropout(decoder):
    decoder.prenet_dropout = 0
    for layer in decoder.prenet_dropouts:
        layer.probability = 0


@pytest.mark.filterwarnings("ignore:Reached max decoder steps")
def test_the_full_tacotron2_from_nvidias_format_equals_torchaudios(tmp_path, monkeypatch):
    monkeypatch.setattr(F, "dropout", lambda x, *_, **__: x)  # Their prenet's is always on.
    peer = peer_tacotron2()
    task, model, *_ = load_model(write_nvidia_file(peer, tmp_path / "t2.pt", "module."))
    config, symbols = task.config, task.symbols
    without_prenet_dropout(model.decoder)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 1) in (28.1, 28.2)
    assert symbols.encode("-! az") == [1, 2, 11, 38, 63]
    # The settings that `model.init_from` assumes for any such file.
    assumed = load_config("ljspeech", ["small"], [f"model.init_from={tmp_path / 't2.pt'}"])
    assert assumed.model.decoder_dim == config.model.decoder_dim == 1024
    assert Tacotron2Module(assumed, symbols).task.pretrained.symbols == symbols.names

    batch = make_batch(
        torch.randn(1, 60, 80), torch.tensor([60]), torch.randint(64, (1, 40)), torch.tensor([40])
    )
    with torch.no_grad():
        mels, decoded, *_ = model(batch)
        theirs = peer(batch.tokens, batch.num_tokens, batch.features.mT, batch.num_frames)
        free_mel, _, _ = peer.infer(batch.tokens, batch.num_tokens)
    ours = decoded.mels.mT, mels.mT, decoded.stop_logits, decoded.attention
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-4)
    (speech,) = generate(model, batch.tokens, batch.num_tokens, torch.tensor([12]))
    torch.testing.assert_close(speech.mel, free_mel[0].T, atol=2e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:Reached max decoder steps")
@pytest.mark.parametrize("kind", ["torchaudio", "own list"])
def test_a_file_with_other_symbols_speaks_a_text_as_its_own_code_does(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(F, "dropout", lambda x, *_, **__: x)
    path = tmp_path / "voice.pth"
    if kind == "torchaudio":
        text, peer = "hello, zoo!", peer_tacotron2(n_symbol=38, **SMALL_TACOTRON2)
        bundle = torchaudio.pipelines.TACOTRON2_GRIFFINLIM_CHAR_LJSPEECH
        tokens = bundle.get_text_processor()(text)[0]
        torch.save(peer.state_dict(), path)
    else:
        text, peer = "да ñ", peer_tacotron2(n_symbol=8, **SMALL_TACOTRON2)
        names = ["_", "<end>", "@AA", "ñ", " ", "sch", "а", "д"]
        tokens = torch.tensor([[7, 6, 4, 3, 1]])
        write_nvidia_file(peer, path)
        (tmp_path / "symbols.json").write_text(json.dumps(names), encoding="utf-8")
    task, model, *_ = load_model(Voice.load(path).export(tmp_path / "ours"))
    without_prenet_dropout(model.decoder)
    ours = torch.tensor([task.symbols.encode(text)])
    (speech,) = generate(model, ours, torch.tensor([ours.shape[1]]), torch.tensor([12]))
    with torch.no_grad():
        torch.testing.assert_close(speech.mel, peer.infer(tokens)[0][0].T, atol=2e-5, rtol=1e-5)
    config = load_config("ljspeech", [], [f"model.init_from={path}"])
    assert type(task)(config, Symbols([])).inherited_symbols() == task.symbols.names


def test_a_file_whose_symbols_or_features_are_unknown_is_refused_with_a_remedy(tmp_path, capsys):
    for name, count, cause in [
        ("t2_phonemes.pth", 96, "DeepPhonemizer"),
        ("t2_wavernn_ljspeech.pth", 38, "WaveRNN's spectrogram"),
        ("t2.pth", 3, "into .*symbols.json"),
    ]:
        torch.save(peer_tacotron2(n_symbol=count, **SMALL_TACOTRON2).state_dict(), tmp_path / name)
        with pytest.raises(UserError, match=cause):
            Voice.load(tmp_path / name)
    for content, cause in [("[a]", "not JSON"), ("[1]", "of strings"), ('["a"]', "1 sym.* has 3")]:
        (tmp_path / "symbols.json").write_text(content, encoding="utf-8")
        with pytest.raises(UserError, match=f"symbols.json: .*{cause}"):
            Voice.load(tmp_path / "t2.pth")
    (tmp_path / "symbols.json").write_text('["_", "a", "sch"]', encoding="utf-8")
    Voice.load(tmp_path / "t2.pth")
    assert "leaves out sch" in capsys.readouterr().err


def test_the_walkthrough_from_nvidias_file_through_spanish_to_a_vocoder(tmp_path):
    nvidia = write_nvidia_file(peer_tacotron2(**SMALL_TACOTRON2), tmp_path / "tacotron2.pt")
    root = tone_corpus(tmp_path / "voz", 4)
    rows = ["¿Qué año?", "¡Niña!", "2 €", "Sí, Sr."]
    (root / "metadata.csv").write_text(
        "".join(f"clip{i}|{text}\n" for i, text in enumerate(rows)), encoding="utf-8"
    )
    assert invoke("export", nvidia, tmp_path / "english").exit_code == 0
    sizes = "model.prenet_dim=12", "model.decoder_dim=24", "model.postnet_dim=10"
    settings = f"model.init_from={tmp_path / 'english'}", "text.language=es", "data.dev_fraction=0"
    run = train("ljspeech", root, tmp_path / "run", *sizes, *settings, "trainer.max_steps=2")
    assert "New:" in run.output and "ñ" in load_model(run.folder).task.symbols.names

    shutil.rmtree(tmp_path / "english")  # A run that has begun does not need its source.
    run = train("ljspeech", root, run.folder, *sizes, *settings, "trainer.max_steps=3")
    assert len(run.updates) == 3
    vocoder, out = write_hifigan_file(peer_hifigan(), tmp_path / "generator"), tmp_path / "o.wav"
    result = invoke("synthesize", run.folder, "¿Qué niña?", "--vocoder", vocoder, "-o", out)
    assert result.exit_code == 0 and "not trained on" not in result.stderr
    assert soundfile.read(out)[0].std() > 0


@with_baseline_tts
@pytest.mark.parametrize("r", [2, 7])
def test_a_voice_keeps_what_it_knows_under_other_symbols_and_factors(baseline_tts, tones, r):
    source = load_model(baseline_tts.folder)
    more = [f"model.reduction_factor={r}", "model.coarse_reduction_factor=9"]
    config = tiny_config("ljspeech", tones, f"model.init_from={baseline_tts.folder}", *more)
    symbols = Symbols.from_texts(["!ebá"], with_end=True)
    old, new = source.network, Tacotron2Module(config, symbols).model

    def first_frames(model, decoder, tokens):
        memory = model.encoder(torch.tensor([tokens]), torch.tensor([len(tokens)]))
        start = decoder.start(memory, torch.ones(1, len(tokens), dtype=torch.bool))
        return decoder(torch.zeros(1, 1, 80), torch.zeros(1, 1).long(), *start)[0][0]

    expected = first_frames(old, old.decoder, source.task.symbols.encode("bea"))
    for decoder, count in ((new.decoder, r), (new.coarse_decoder, 9)):
        found = first_frames(new, decoder, symbols.encode("beá"))
        torch.testing.assert_close(found, expected[torch.arange(count).clamp(max=4)])


@with_baseline_asr
def test_a_recogniser_takes_its_sizes_and_its_known_symbols_from_its_source(baseline_asr, tones):
    source = load_model(baseline_asr.folder)
    config = load_config(
        "csj", [], [f"data.root={tones}", f"model.init_from={baseline_asr.folder}"]
    )
    symbols = Symbols.from_texts(["1e語"], with_end=False)
    new = CTCModule(config, symbols).model
    assert (config.features.n_mels, len(new.blocks)) == (source.task.config.features.n_mels, 1)
    assert torch.equal(new.subsampling.merge.weight, source.network.subsampling.merge.weight)
    assert torch.equal(new.head.weight[[0, 2]], source.network.head.weight[[0, 6]])

    with pytest.raises(UserError, match=r"need model\.dim=16"):
        load_config("csj", [], [f"model.init_from={baseline_asr.folder}", "model.dim=32"])
    with pytest.raises(UserError, match="give a voice's"):
        load_config("ljspeech", [], [f"model.init_from={baseline_asr.folder}"])


def test_export_saves_the_mean_of_the_late_validated_checkpoints(tones, tmp_path):
    run = train("an4", tones, tmp_path / "run", "trainer.max_steps=17", "checkpoint.keep=9").folder
    assert invoke("export", run, tmp_path / "m", "--checkpoint=average").exit_code == 0
    late = [torch.load(run / f"checkpoints/step-000000{step}.ckpt") for step in (16, 17)]
    mean = torch.stack([c["state_dict"]["model.head.weight"] for c in late]).mean(dim=0)
    torch.testing.assert_close(load_model(tmp_path / "m").network.head.weight, mean)
    assert invoke("export", run, tmp_path / "m").exit_code == 2


@with_baseline_tts
def test_fine_tuning_keeps_both_alphabets_and_the_text_settings(baseline_tts, tmp_path):
    source, root = (
        shutil.copytree(baseline_tts.folder / "model", tmp_path / "voice"),
        tone_corpus(tmp_path / "new", 2),
    )
    (root / "metadata.csv").write_text("clip0|ab?\nclip1|qa", encoding="utf-8")
    settings = f"model.init_from={source}", "data.dev_fraction=0"
    config = tiny_config("ljspeech", root, *settings)
    symbols, old = SpeechDataModule(config).symbols, load_model(source)
    assert symbols.names == [*old.task.symbols.names, "?", "q"]
    rows = Tacotron2Module(config, symbols).model.encoder.embedding.weight
    assert torch.equal(rows[:-2], old.network.encoder.embedding.weight)

    description = json.loads((source / "model.json").read_bytes())
    description["config"]["text"] |= {"phonemes": True, "language": "de"}
    (source / "model.json").write_text(json.dumps(description), encoding="utf-8")
    assert tiny_config("ljspeech", root, *settings).text.language == "de"
    text = tiny_config("ljspeech", root, *settings, "text.language=es").text
    assert (text.phonemes, text.language) == (True, "es")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_file_that_is_not_nvidias_is_refused_and_runs_no_code(tmp_path):
    whole = write_nvidia_file(peer_tacotron2(**SMALL_TACOTRON2), tmp_path / "whole.pt")
    write_nvidia_file(peer_tacotron2(n_symbol=90, **SMALL_TACOTRON2), tmp_path / "symbols.pt")
    (tmp_path / "cut.pt").write_bytes(whole.read_bytes()[:5000])
    torch.save({"state_dict": Trap(str(tmp_path / "sprung"))}, tmp_path / "trap.pt")
    torch.save({"state_dict": {"weight": torch.ones(1)}}, tmp_path / "other.pt")
    causes = {"symbols": "90 symbols", "cut": "damaged", "trap": "run code", "other": "not a Taco"}
    for name, cause in causes.items():
        result = invoke("export", tmp_path / f"{name}.pt", tmp_path / "out")
        assert result.exit_code == 2 and cause in result.stderr
    assert not (tmp_path / "sprung").exists()


def test_tuning_a_published_voice_adds_no_untrained_aligner(tmp_path):
    path = write_nvidia_file(peer_tacotron2(**SMALL_TACOTRON2), tmp_path / "t2.pt")
    model = load_config("ljspeech", ["tune"], [f"model.init_from={path}"], sample=False).model
    assert (model.aligner_weight, model.guide_weight) == (0, 1)
