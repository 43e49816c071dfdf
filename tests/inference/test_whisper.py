import json
import random
import shutil
import sys

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F
import transformers
from support import SHORT_RUN, Run, invoke, tone, write_audio
from tiny_whisper import write_whisper

from lightning_tts import Recognizer, SpeechDataModule, SpeechModule, UserError, load_config
from lightning_tts.audio.features import resample
from lightning_tts.data.examples import build_example, collate
from lightning_tts.decoding.whisper_words import find_whisper_words
from lightning_tts.decoding.words import join_words
from lightning_tts.inference.loading import load_model, load_task
from lightning_tts.inference.recognizer import Transcript
from lightning_tts.inference.subtitles import to_srt
from lightning_tts.models.whisper import greedy
from lightning_tts.models.whisper.network import WhisperNetwork
from lightning_tts.tasks.whisper import _spans


def bursts(seconds, seed=0):
    """Noise that comes and goes, with a pause each second, so that it is not background."""
    times = np.arange(int(seconds * 16_000)) / 16_000
    noise = np.random.default_rng(seed).normal(0, 0.1, len(times))
    return (noise * np.where(times % 1 < 0.4, 1, 0.01)).astype(np.float32)


def text_of_transformers(model, processor, wave, **options):
    inputs = processor(audio=wave, sampling_rate=16_000, return_tensors="pt").input_features
    tokens = model.generate(inputs, do_sample=False, num_beams=1, **options)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return folder, *write_whisper(folder)


@pytest.fixture
def no_loops(monkeypatch):
    """A random model repeats itself, and transformers lets it."""
    monkeypatch.setattr(greedy, "_looped_tokens", lambda *_: 0)


def make_module(folder, root, *more, recipe="an4"):
    overrides = [f"data.root={root}", f"model.init_from={folder}", "data.dev_fraction=0", *more]
    config = load_config(recipe, ["whisper", "exact"], overrides)
    data = SpeechDataModule(config)
    return SpeechModule(config, data.symbols), data.corpus


def write_corpus(root, *rows):
    for number, (seconds, _) in enumerate(rows):
        write_audio(root / f"wavs/clip{number}.wav", bursts(seconds, number))
    lines = (f"clip{number}|{text}\n" for number, (_, text) in enumerate(rows))
    (root / "metadata.csv").write_text("".join(lines), encoding="utf-8")
    return root


def example_of(task, utterance, seconds, rng=None):
    wave = torch.tensor(bursts(seconds))
    return build_example(task.make_example, utterance, wave, rng, task.config)


@pytest.mark.parametrize(
    ("n_mels", "is_multilingual", "language"),
    [(128, True, "de"), (80, True, "ur"), (128, True, None), (80, False, None)],
)
def test_the_text_is_that_of_transformers(tmp_path, no_loops, n_mels, is_multilingual, language):
    model, processor = write_whisper(tmp_path, n_mels, is_multilingual)
    recognizer = Recognizer.load(tmp_path, device="cpu", language=language)
    options = {"language": language, "task": "transcribe"} if is_multilingual else {}
    for wave in (bursts(1.3), bursts(30, 1)):
        expected = text_of_transformers(model, processor, wave, **options)
        assert recognizer.transcribe(wave, 16_000).text.split() == expected.split() != []


def test_the_loss_is_the_cross_entropy_of_transformers_on_the_text(source, tmp_path):
    folder, model, processor = source
    module, corpus = make_module(folder, write_corpus(tmp_path, (1, "A bad cab, 音声.")))
    example = example_of(module.task, corpus.train[0], 1.11)
    prompt = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    tokens = processor.tokenizer(
        f"{prompt} A bad cab, 音声.<|endoftext|>", add_special_tokens=False
    )
    assert example.arrays["tokens"].tolist() == tokens.input_ids
    tokens = torch.tensor(tokens.input_ids)
    mels = processor(audio=bursts(1.11), sampling_rate=16_000, return_tensors="pt").input_features
    logits = model(mels, decoder_input_ids=tokens[None, :-1]).logits[0]
    expected = F.cross_entropy(logits[3:], tokens[4:], reduction="sum")
    loss = module.task.compute_losses(module.model, collate([example]), False)["loss"]
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)


def test_a_timed_text_does_not_teach_the_model_to_stop_after_a_timestamp(source, tmp_path):
    """It would then drop all but the first sentence of a long window in other programs."""
    root = write_corpus(tmp_path, (1, "a bee"))
    module, corpus = make_module(source[0], root, "model.timestamp_probability=1")
    example = example_of(module.task, corpus.train[0], 1, random.Random(0))
    tokens = example.arrays["tokens"]
    assert [module.symbols.names[x] for x in tokens[[3, -2]]] == ["<|0.00|>", "<|1.00|>"]
    unended = example._replace(arrays=example.arrays | {"tokens": tokens[:-1]})
    losses = module.task.compute_losses(module.model, collate([example, unended]), False)["loss"]
    assert losses[0].item() == pytest.approx(losses[1].item())


@pytest.mark.parametrize("steps", [1, 135, 1451, 1452, 1500])
def test_each_place_of_the_30_s_is_stood_for_once(steps):
    spans = _spans(steps, 1500, 48)
    assert [place for span in spans for place in span] == list(range(1500))
    assert len(spans) == min(steps + 48, 1500) and all(spans)
    assert {len(span) for span in spans[:steps]} == {1}


def test_a_sample_of_the_padding_acts_as_all_of_it(source, tmp_path):
    """Exactly so once the padding's places are alike."""
    plain = "augment.frequency_masks=0", "augment.time_masks_per_second=0"
    root = write_corpus(tmp_path, (1, "a bee"))
    module, corpus = make_module(source[0], root, "model.timestamp_probability=0", *plain)
    module.model.encoder.embed_positions.weight[50:] = 1
    whole, short = (
        example_of(module.task, corpus.train[0], 1, x) for x in (None, random.Random(0))
    )
    assert (len(whole.arrays["features"]), len(short.arrays["features"])) == (3000, 2 * (50 + 48))
    first, second = module.task.compute_losses(module.model, collate([whole, short]), False)["loss"]
    assert second.item() == pytest.approx(first.item(), rel=1e-4)


@pytest.mark.parametrize("setting", ["model.train_embedding=true", "model.lora_rank=2"])
def test_gradients_are_the_same_alone_padded_and_recomputed(source, tmp_path, setting):
    root = write_corpus(tmp_path, (1, "a bee"), (1, "a bad cab, a dead bee"), (1, "e"))
    module, corpus = make_module(source[0], root, setting, "augment.speeds=[0.9]")
    rows = zip(corpus.train, (0.7, 0.31, 33), strict=True)  # The last has been slowed past 30 s.
    examples = []
    for number, row in enumerate(rows):
        module.config.model.timestamp_probability = number % 2
        examples.append(example_of(module.task, *row, random.Random(number)))
    first_time = module.symbols.names.index("<|0.00|>")
    assert {first_time in x.arrays["tokens"] for x in examples} == {True, False}

    def gradient(batches, recompute):
        module.micro_step.clear_gradients()
        for batch in batches:
            module.micro_step.backpropagate(batch, recompute)
        return torch.cat([x.grad.flatten() for x in module.micro_step.weights])

    alone = gradient([[example] for example in examples], False)
    for recompute in (False, True):
        assert (gradient([examples], recompute) - alone).norm() < 1e-3 * alone.norm()
    module.autocast_type = torch.bfloat16
    assert gradient([examples[:2]], True).isfinite().all()
    with torch.autocast("cpu"):
        assert module.task.score(module.model, collate(examples[2:]), False)["loss"].isfinite()


def test_texts_keep_their_form_and_what_cannot_fit_is_named(source, tmp_path):
    rows = (1, "A bee, 2."), (1, "A BAD CAB"), (1, "ＡＢです。"), (1, "xy " * 9), (31, "a bee")
    more = "data.max_lost_fraction=1", "data.max_utterance_seconds=60"
    module, corpus = make_module(source[0], write_corpus(tmp_path, *rows), *more, recipe="csj")
    assert [u.text for u in corpus.train] == ["A bee, 2.", "a bad cab", "ＡＢです。"]
    skipped = [problem.cause for problem in corpus.problems if problem.action == "skipped"]
    assert [cause.split(": ")[:2] for cause in skipped] == [
        ["clip3", "text too long for Whisper"],
        ["clip4", "too long for Whisper"],
    ]
    assert module.task.text_for_scoring("A bee, 2.", "en") == "a bee two"
    assert make_module(source[0], tmp_path, *more, "text.language=ur")[1].train


def test_a_run_has_the_same_bits_on_two_devices_and_exports_merged(
    source, tones, tmp_path, monkeypatch, no_loops
):
    folder = shutil.copytree(source[0], tmp_path / "source")
    monkeypatch.setitem(sys.modules["support"].TINY, "an4", "")
    settings = "--config=whisper", "--config=lora", *SHORT_RUN.split(), "text.language=de"
    settings += (f"model.init_from={folder}", "optim.learning_rate=0.01", "--config=reproducible")
    one = Run("an4", tones, tmp_path / "one", *settings).wait()
    two = Run(
        "an4",
        tones,
        tmp_path / "two",
        *settings,
        "memory.offload=true",
        devices=2,
        faults="oom-backward@3:1",
    )
    torch.testing.assert_close(two.wait().weights, one.weights, rtol=0, atol=0)
    first, *_, last = one.validations
    assert first["step"] == 0 and last["loss"] < first["loss"]
    page = (one.folder / "report.html").read_text("utf-8")
    assert f"Starting model<td>{first['loss']:.3f}<td>{first['cer']:.2f}" in page

    shutil.rmtree(folder)
    assert invoke("export", one.folder, tmp_path / "out").exit_code == 0
    pipeline = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "out"))
    before, after = (x.model.decoder.layers[0] for x in (source[1], pipeline.model))
    assert torch.linalg.matrix_rank(after.fc1.weight - before.fc1.weight, atol=1e-5) == 8
    assert pipeline.tokenizer.get_vocab() == source[2].tokenizer.get_vocab()
    expected = pipeline(bursts(1.5), generate_kwargs={"num_beams": 1, "max_new_tokens": 20})["text"]
    for path in (one.folder, tmp_path / "out"):
        assert (
            Recognizer.load(path).transcribe(bursts(1.5), 16_000).text.split() == expected.split()
        )


@pytest.mark.parametrize(
    ("tokens", "seconds", "kept"),
    [
        ([1, 2, *[7] * 6], 3, 8),  # as in a telephone number
        ([*range(30)] * 4, 30, 120),  # a sentence that is really said four times
        ([1, 2, *[7] * 20], 30, 3),
        ([1, *[*range(2, 12)] * 3], 1, 11),
    ],
)
def test_a_loop_is_cut_to_one_round_and_real_repeats_stay(tokens, seconds, kept):
    assert len(tokens) - greedy._looped_tokens(tokens, seconds) == kept


def test_a_loop_is_reported_and_silence_gives_no_text(source, tmp_path, monkeypatch):
    tokens = load_task(source[0]).symbols
    favored = {tokens.index("a"): 30}

    def logits(network, states):
        return torch.tensor([favored.get(row, 0.0) for row in range(len(tokens))])[None].float()

    monkeypatch.setattr(WhisperNetwork, "logits", logits)
    write_audio(tmp_path / "a.wav", bursts(1))
    result = invoke("transcribe", source[0], tmp_path / "a.wav")
    assert result.stdout == "a\n" and "fell into a loop" in result.stderr
    recognizer = Recognizer.load(source[0])
    for wave in (np.zeros(8000), np.random.default_rng(0).normal(0, 0.01, 640_000), tone(3)):
        assert recognizer.transcribe(wave, 16_000).text == ""
    favored[tokens.index("<|nospeech|>")] = 40
    assert recognizer.transcribe(bursts(1), 16_000).text == ""


def test_a_text_is_taken_as_invented_only_where_the_model_hears_no_speech():
    assert greedy._is_invented([-0.7, -0.01], 0.9, False)  # "you"
    assert not greedy._is_invented([-0.7, -0.01], 0.3, False)
    assert not greedy._is_invented([-0.01, -0.01], 0.9, False)
    assert not greedy._is_invented([-0.7] * 20, 0.9, False)
    assert greedy._is_invented([-1.5] * 20, 0.9, False)


def test_a_long_recording_is_read_in_full_windows_that_end_in_pauses(source, tmp_path, monkeypatch):
    real, seconds = WhisperNetwork.forward, []

    def spied(self, batch, *rest):
        seconds.extend(batch["seconds"].tolist())
        return real(self, batch, *rest)

    monkeypatch.setattr(WhisperNetwork, "forward", spied)
    words = Recognizer.load(source[0]).transcribe(bursts(70), 16_000).words
    assert len(seconds) == 3 and min(seconds[:2]) > 28 and 0.45 < seconds[0] % 1 < 0.95
    times = [time for word in words for time in word[1:]]
    assert times == sorted(times) and 59 < times[-1] <= 70
    result = invoke(
        "evaluate", source[0], "--data", write_corpus(tmp_path, (70, "A bee, 2.")), "--json"
    )
    assert json.loads(result.stdout)["records"][0]["text"] == "a bee two" and len(seconds) == 6


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", " A bad, dead bee.", ["A", "bad,", "dead", "bee."]),
        ("ja", "音声です。犬 a", ["音声です。", "犬", "a"]),  # 犬 is three tokens of a byte each
    ],
)
def test_words_are_timed_by_attention_and_leave_out_the_pauses(source, language, text, expected):
    task = load_task(source[0], language)
    tokens = task.symbols.encode(text)
    attention = torch.zeros(len(tokens), 1500)
    for row in range(len(tokens)):  # Word n is said from second n on, for 0.4 s.
        said = task.symbols.decode(tokens[:row]).replace(" ", "").rstrip("\ufffd")
        second = sum(len("".join(expected[: n + 1])) <= len(said) for n in range(len(expected)))
        attention[row, 50 * second : 50 * second + 20] = 1
    decoded = greedy.Decoded([], tokens, [-0.1] * len(tokens), attention, "")
    words = find_whisper_words(task, decoded, torch.tensor(bursts(len(expected))), 10)
    assert [word.text for word in words] == expected and join_words(words) == text.strip()
    assert all(
        word.start - 10 <= n + 0.01 and word.end - 10 < n + 0.55 for n, word in enumerate(words)
    )
    assert text.strip() in to_srt(Transcript(text, words))


def test_bad_input_gets_one_line(source, tones, tmp_path):
    write_whisper(english := tmp_path / "english", is_multilingual=False)
    clip, script = tones / "wavs/clip0.wav", tmp_path / "a.txt"
    script.write_text("a bee", encoding="utf-8")
    train = "train", "an4", "--config=whisper", f"data.root={tones}", f"run.dir={tmp_path / 'run'}"
    for arguments, cause in [
        (("transcribe", source[0], clip, "--language=sv"), "knows only de en es"),
        (("transcribe", english, clip, "--language=de"), "English-only"),
        ((*train, f"model.init_from={english}", "text.language=de"), "English-only"),
        ((*train, f"model.init_from={source[0]}", "text.language=other"), "knows only"),
        ((*train, f"model.init_from={source[0]}", "text.subwords=100"), "means nothing"),
        ((*train[:2], f"model.init_from={source[0]}"), "add --config whisper"),
        (("transcribe", source[0], clip, "--beam=4"), "no CTC model"),
        (("align", source[0], clip, script), "only a CTC recogniser"),
        (("export", source[0], tmp_path / "a.onnx"), "no ONNX export"),
    ]:
        result = invoke(*arguments)
        assert result.exit_code == 2 and cause in result.stderr and result.stderr.count("\n") == 1
    for path in english.glob("*"):
        if path.name.startswith(("tokenizer", "vocab", "merges", "added", "special")):
            path.unlink()
    with pytest.raises(UserError, match="english"):
        Recognizer.load(english)


def test_a_model_without_a_generation_config_knows_its_languages(source, tmp_path):
    shutil.copytree(source[0], tmp_path / "old", ignore=shutil.ignore_patterns("generation*"))
    assert Recognizer.load(tmp_path / "old", language="ja").transcribe(bursts(1), 16_000)


def test_the_real_model_writes_what_transformers_does(real_speech):
    """It is downloaded, so this runs only where real speech is asked for."""
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    processor = transformers.WhisperProcessor.from_pretrained(name)
    wave, rate_hz = soundfile.read(
        real_speech / "ljspeech-sample/wavs/LJ001-0001.wav", dtype="float32"
    )
    wave = resample(torch.tensor(wave), rate_hz, 16_000).numpy()
    ours = load_model(name)
    assert Recognizer(ours).transcribe(wave, 16_000).text == text_of_transformers(
        model, processor, wave
    )
    text = " Ça coûte 1,250 €, n'est-ce pas? 電球が灯っていた。 Привет, мир! Mmmmm..."
    assert ours.task.symbols.encode(text) == processor.tokenizer.encode(
        text, add_special_tokens=False
    )
