import errno
import json
import sys

import numpy as np
import pytest
import torch
import transformers
from support import SHORT_RUN, Run, assert_same_learning, invoke, tone, write_audio
from tiny_wav2vec2 import KINDS, OUR_COLUMNS, write_model

from lightning_tts import CTCModule, Recognizer, SpeechDataModule, UserError, load_config
from lightning_tts.data.examples import build_example
from lightning_tts.model_files import hub as published
from lightning_tts.models.wav2vec2 import front_end
from lightning_tts.training.batch_sizing.resident import measure_resident


def noise(samples, seed=0):
    """Louder and louder, so that a slice's statistics are not the whole clip's."""
    wave = np.random.default_rng(seed).normal(0, 0.1, samples) * np.linspace(0.2, 2, samples)
    return wave.astype(np.float32)


def log_probs_of_transformers(model, wave):
    inputs = transformers.Wav2Vec2FeatureExtractor()(wave, sampling_rate=16_000)
    with torch.no_grad():
        return model(torch.tensor(inputs.input_values[0])[None]).logits[0]


def make_module(source, tones, *more, presets=()):
    overrides = [f"data.root={tones}", f"model.init_from={source}", "model.frozen_layers=0", *more]
    config = load_config("an4", ["wav2vec2", *presets, "exact"], overrides)
    data = SpeechDataModule(config)
    return CTCModule(config, data.symbols), data


@pytest.mark.parametrize("kind", KINDS)
def test_a_published_model_gives_transformers_own_scores_in_slices_of_time(
    tmp_path, kind, monkeypatch
):
    monkeypatch.setattr(front_end, "_SLICE_STEPS", 7)
    model, wave = write_model(tmp_path, kind), noise(16_123)
    recognizer = Recognizer.load(tmp_path, device="cpu")
    assert recognizer.symbols == ["<blank>", "a", "b", " ", "c", "z"]
    expected = log_probs_of_transformers(model, wave)[:, OUR_COLUMNS].log_softmax(dim=1)
    np.testing.assert_allclose(recognizer.log_probs(wave, 16_000), expected, atol=2e-3)
    assert recognizer.log_probs(wave[:3], 16_000).shape == (1, 6)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        *((kind, "model.lora_rank=0") for kind in KINDS),
        ("base", "model.front_end_rate=0.1"),
        ("base", "model.lora_rank=2"),
        ("wavlm", "model.lora_rank=2"),
    ],
)
def test_gradients_are_the_same_alone_padded_and_recomputed(tmp_path, tones, kind, setting):
    write_model(tmp_path, kind)
    module, data = make_module(tmp_path, tones, setting)
    utterance, step = data.corpus.train[0]._replace(text="ab"), module.train().micro_step
    examples = [
        build_example(
            module.task.make_example, utterance, torch.tensor(noise(n, n)), None, data.config
        )
        for n in (5000, 9001, 3333)
    ]

    def gradient(batches, recompute):
        step.clear_gradients()
        for batch in batches:
            step.backpropagate(batch, recompute)
        return torch.cat([x.grad.flatten() for x in module.parameters() if x.requires_grad])

    alone = gradient([[example] for example in examples], False)
    for recompute in (False, True):
        assert (gradient([examples], recompute) - alone).norm() < 1e-4 * alone.norm()


def test_the_head_keeps_its_letters_and_parts_get_their_own_rates(tmp_path, tones):
    model = write_model(tmp_path)
    module, data = make_module(tmp_path, tones, "model.frozen_layers=1", "model.head_rate=5")
    assert data.symbols.names == ["<blank>", "a", "b", " ", "c", "z", "d", "e"]
    assert torch.equal(module.model.head.weight[:6], model.lm_head.weight[OUR_COLUMNS])
    body, head = module.configure_optimizers().param_groups
    assert head["lr"] == 5 * body["lr"]
    top_layer = model.wav2vec2.encoder.layers[1]
    assert [x.shape for x in body["params"]] == [x.shape for x in top_layer.parameters()]
    trained = sum(x.nbytes for x in body["params"] + head["params"])
    resident = measure_resident(module.model, module.configure_optimizers(), module.device, 0)
    everything = sum(x.nbytes for x in module.parameters())
    assert resident.total_bytes == pytest.approx(everything + 3 * trained, rel=0.01)


def test_a_model_with_no_head_can_be_tuned_on_japanese_but_not_used(tmp_path):
    model = write_model(tmp_path / "pretrained", has_head=False)
    write_audio(tmp_path / "ja/wavs/a.wav", tone(1))
    (tmp_path / "ja/metadata.csv").write_text("a|音声です。\n", encoding="utf-8")
    module, data = make_module(tmp_path / "pretrained", tmp_path / "ja", "text.language=ja")
    assert set(data.symbols.names) == {"<blank>", *"音声です"}
    theirs = model.wav2vec2.feature_projection.projection.weight
    assert torch.equal(module.model.body.feature_projection.projection.weight, theirs)
    with pytest.raises(UserError, match="no CTC head"):
        Recognizer.load(tmp_path / "pretrained")


def test_adapters_learn_alike_on_two_devices_and_export_merged(tmp_path, tones, monkeypatch):
    model = write_model(tmp_path / "source")
    monkeypatch.setitem(sys.modules["support"].TINY, "an4", "")
    settings = "--config=wav2vec2", "--config=lora", "model.frozen_layers=0", *SHORT_RUN.split()
    settings += (f"model.init_from={tmp_path / 'source'}", "optim.learning_rate=0.01")
    one = Run("an4", tones, tmp_path / "one", *settings).wait()
    two = Run("an4", tones, tmp_path / "two", *settings, devices=2, faults="oom-backward@3:1")
    assert_same_learning(two.wait(), one)

    assert invoke("export", one.folder, tmp_path / "out").exit_code == 0
    assert len({path.stat().st_mode for path in (tmp_path / "out").iterdir()}) == 1
    pipeline = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "out"))
    before, after = (x.wav2vec2.encoder.layers[0] for x in (model, pipeline.model))
    assert torch.equal(before.layer_norm.weight, after.layer_norm.weight)
    change = after.attention.q_proj.weight - before.attention.q_proj.weight
    assert torch.linalg.matrix_rank(change, atol=1e-5) == 8
    wave, ours = noise(20_000), Recognizer.load(one.folder)
    expected = log_probs_of_transformers(pipeline.model, wave).log_softmax(dim=1)
    for recognizer in (ours, Recognizer.load(tmp_path / "out")):
        np.testing.assert_allclose(recognizer.log_probs(wave, 16_000), expected, atol=2e-3)
    assert pipeline(wave)["text"].split() == ours.transcribe(wave, 16_000).text.split() != []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "bert"}, "is a bert model"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}, "cannot be loaded"),
        ({"add_adapter": True}, "not supported"),
        ({"num_hidden_layers": 3}, "its weights lack"),
        ({"lightning_tts": {"format_version": 99}}, "upgrade"),
    ],
)
def test_another_kind_of_model_is_refused_in_one_line(tmp_path, tones, change, cause):
    write_model(tmp_path)
    config = json.loads((tmp_path / "config.json").read_bytes()) | change
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")
    result = invoke("transcribe", tmp_path, tones / "wavs/clip0.wav")
    assert result.exit_code == 2 and cause in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("blank", ["<s>", "<pad>"])
def test_the_blank_is_the_token_that_the_model_writes_in_silence(tmp_path, blank):
    """fairseq's is `<s>`. A model that transformers has tuned on that vocabulary uses `<pad>`."""
    model, names = write_model(tmp_path), ["<s>", "<pad>", "</s>", "<unk>", "|", "A", "B"]
    for path in tmp_path.glob("*token*.json"):
        path.unlink()
    rows = {name: row for row, name in enumerate(names)}
    (tmp_path / "vocab.json").write_text(json.dumps(rows), encoding="utf-8")
    model.config.pad_token_id = 1
    model.lm_head.bias.data[rows[blank]] = 9
    model.save_pretrained(tmp_path)  # and no tokenizer_config.json, which such models may lack
    recognizer, wave = Recognizer.load(tmp_path), noise(9000)
    assert recognizer.symbols == ["<blank>", " ", "a", "b"]
    expected = log_probs_of_transformers(model, wave)[:, [rows[blank], 4, 5, 6]].log_softmax(dim=1)
    np.testing.assert_allclose(recognizer.log_probs(wave, 16_000), expected, atol=2e-3)


@pytest.mark.parametrize(
    "error",
    [
        OSError("You are trying to access a gated repo.\nMake sure to have access to it."),
        OSError(errno.ENOSPC, "No space left on device"),
    ],
)
def test_a_failure_to_fetch_keeps_its_cause(monkeypatch, tones, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", fail)
    result = invoke("transcribe", "someone/model", tones)
    assert result.exit_code == 2 and str(error).splitlines()[0] in result.stderr


def test_a_model_of_two_layers_is_tuned_with_the_presets_own_settings(tmp_path, tones):
    write_model(tmp_path)
    for presets, head_rate in ((["wav2vec2"], 10), (["wav2vec2", "lora"], 1)):
        config = load_config("an4", presets, [f"data.root={tones}", f"model.init_from={tmp_path}"])
        groups = (
            CTCModule(config, SpeechDataModule(config).symbols).configure_optimizers().param_groups
        )
        assert groups[-1]["lr"] == head_rate * config.optim.learning_rate


def test_a_models_own_code_is_never_run(tmp_path):
    write_model(tmp_path)
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')", encoding="utf-8")
    config = json.loads((tmp_path / "config.json").read_bytes())
    config["auto_map"] = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForCTC"], "code.Mine")
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")
    assert Recognizer.load(tmp_path).symbols and not (tmp_path / "ran").exists()


def test_no_network_and_a_missing_extra_are_named(monkeypatch, tones):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", offline)
    result = invoke("transcribe", "someone/model", tones)
    assert result.exit_code == 2 and "was not fetched: no route" in result.stderr
    published._fetched_config.cache_clear()
    monkeypatch.setitem(sys.modules, "transformers", None)
    result = invoke("train", "an4", "--config=wav2vec2")
    assert result.exit_code == 2 and ".[pretrained]" in result.stderr


def test_a_preset_that_does_not_suit_is_refused(tmp_path):
    write_model(tmp_path)
    for recipe, presets, cause in [
        ("ljspeech", ["wav2vec2"], "cannot train"),
        ("an4", ["lora"], "add --config wav2vec2"),
        ("an4", [], "add --config wav2vec2"),
    ]:
        with pytest.raises(UserError, match=cause):
            load_config(recipe, presets, [f"model.init_from={tmp_path}"])
    with pytest.raises(UserError, match="needs --config wav2vec2 or --config whisper"):
        load_config("an4", ["lora"])


def test_the_real_model_reads_ljspeech(real_speech):
    """It is downloaded, so this runs only where real speech is asked for."""
    recognizer = Recognizer.load("facebook/wav2vec2-base-960h")
    clip = real_speech / "ljspeech-sample/wavs/LJ001-0002.wav"
    assert recognizer.transcribe(clip).text == "in being comparatively modern"
    words = recognizer.align(clip, "In being comparatively modern. Then another line follows.")
    assert [word.confidence > 0.9 for word in words] == [True] * 4 + [False] * 4
    squeezed_in = recognizer.align(clip, "In being comparatively modern. Not this.")[4:]
    assert max(word.confidence for word in squeezed_in) < 0.3
