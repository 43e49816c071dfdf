"""An exported voice, spoken by Piper's own client."""

import string

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from peers import peer_hifigan, write_hifigan_file, write_random_voice
from piper import PiperVoice, SynthesisConfig
from piper.phoneme_ids import phonemes_to_ids
from support import invoke

from lightning_tts import UserError, Voice
from lightning_tts.audio.features import LogMel
from lightning_tts.config.schema import FeatureConfig, TextConfig
from lightning_tts.export.piper.builder import FLOAT, INT, Builder
from lightning_tts.export.piper.source_filter import source_filter
from lightning_tts.export.piper.text import TextReader
from lightning_tts.text.symbols import Symbols
from lightning_tts.vocoders.loading import load_vocoder

HOP = 256
LETTERS = " ',.abcenñếが한"
pytestmark = pytest.mark.xdist_group("piper")


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Makes a random voice, and returns it as ours and as Piper's."""
    vocoder = write_hifigan_file(peer_hifigan(16), tmp_path_factory.mktemp("vocoder") / "g")

    def export(edit=lambda voice: None, letters=LETTERS, **settings):
        folder = tmp_path_factory.mktemp("piper")
        write_random_voice(folder, letters, **settings)
        voice = Voice.load(folder, vocoder=vocoder, device="cpu")
        edit(voice)
        path = voice.export(folder / "voice.onnx")
        onnx.checker.check_model(path)
        return voice, PiperVoice.load(path)

    return export


@pytest.fixture(scope="module")
def endless(export):
    """It never stops, so it runs into the cap."""
    return export(
        speakers=["ann", "bo"], default_speaker="bo", reduction_schedule="1:3", sharpening=0.5
    )


@pytest.fixture(scope="module")
def curt(export):
    """It stops after one step, whose frames depend on every letter near the text's start."""

    def sharpen(voice):
        voice._network.encoder.embedding.weight.data *= 5
        for lstm in (voice._network.encoder.leftward, voice._network.encoder.rightward):
            lstm.weight_ih_l0.data *= 5

    return export(sharpen, stop_bias=99, norm="frozen_batch")


def speak(client, text, **settings):
    (chunk,) = client.synthesize(text, SynthesisConfig(normalize_audio=False, **settings))
    return chunk.audio_float_array[:-HOP]


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(("speaker", "length_scale"), [("ann", 1.0), ("bo", 0.5), ("bo", 1.25)])
def test_piper_gives_our_samples_for_each_speaker_and_length(endless, speaker, length_scale):
    ours, client = endless
    number = client.config.speaker_id_map[speaker]
    found = speak(client, "a cab, ben", speaker_id=number, length_scale=length_scale)
    assert_same(found, ours.synthesize("a cab, ben", speaker=speaker, speed=1 / length_scale))


def test_the_default_speaker_is_pipers_too(endless):
    ours, client = endless
    for speaker in (None, "bo"):
        assert_same(speak(client, "a"), ours.synthesize("a", speaker=speaker))


@pytest.mark.parametrize(
    "text", ["ña", "Ña", "n\u0303a", "ếが한", "  A’b \n c ", "é a", "A cab. Ben can! Ñ, a bee."]
)
def test_piper_reads_letters_and_sentences_as_we_do(curt, text):
    ours, client = curt
    assert_same(speak(client, text), ours.synthesize(text))


def test_an_accent_is_heard_and_marks_alone_are_not_spoken(curt):
    _, client = curt
    assert np.abs(speak(client, "ña") - speak(client, "na")).max() > 1e-3
    assert_same(speak(client, "... a^b_. ?! "), speak(client, "ab."))
    assert len(speak(client, "?!")) == 0


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("7", "seven"),
        ("At 10:45, room 212.", "at ten: forty-five, room two hundred twelve."),
        ("$5 or €3.25", "five dollars or three point two five euros"),
        ("007 & 1984: 40%", "zero zero seven and one nine eight four: forty percent"),
        ("a+b=2, in $", "a plus b equals two, in dollars"),
    ],
)
def test_digits_and_signs_are_said(written, spoken):
    symbols = Symbols(["<blank>", "<end>", *" ,-.:", *string.ascii_lowercase])
    reader, g = TextReader(symbols, TextConfig()), Builder()
    text = g.Cast(reader.known_symbols(g, reader.read(g, "input")), to=FLOAT)
    graph = g.model({"input": (INT, ["ids"])}, text, ["symbols"]).SerializeToString()
    ids = phonemes_to_ids(list(written), {x: [row] for x, row in reader.id_map().items()})
    (found,) = onnxruntime.InferenceSession(graph).run(None, {"input": ids})
    assert "".join(symbols.names[int(row)] for row in found) == spoken


def test_a_long_sentence_is_cut_at_its_last_comma_in_reach(curt):
    ours, client = curt
    text = "a cab, " * 20 + "ben " * 45
    assert_same(speak(client, text), ours.synthesize(text))
    assert len(speak(client, "a" * 450)) == len(ours.synthesize("a" * 450))


def test_the_prenets_dropout_stays_on_at_its_own_rate(export):
    def amplify(voice):  # The first step's input is zero, so the second is the one that is random.
        voice._network.decoder.prenet[1].weight.data *= 20

    ours, client = export(amplify, use_dropout=True, reduction_factor=7)
    theirs = np.stack([speak(client, "a", length_scale=0.25) for _ in range(6)])
    takes = np.stack([ours.synthesize("a", speed=4, seed=seed) for seed in range(6)])
    assert theirs.std(axis=0).mean() == pytest.approx(takes.std(axis=0).mean(), rel=0.25)
    assert takes.std(axis=0).mean() > 1e-3


def test_a_voice_of_phonemes_gets_them_from_pipers_espeak(export):
    def reads_phonemes(voice):
        voice._task.config.text.phonemes = True

    ours, client = export(reads_phonemes, letters="tˈuː", stop_bias=99)
    ours._task.config.text.phonemes = ours._task.config.text.normalize = False
    assert_same(speak(client, "2"), ours.synthesize("tˈuː"))


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    path = tmp_path_factory.mktemp("english") / "voice.onnx"
    assert invoke("export", "english-small", path).exit_code == 0
    return path


def test_english_small_is_exported_with_no_option_and_says_a_number(english):
    client = PiperVoice.load(english)
    assert (
        0.8
        < len(speak(client, "It is 742.")) / len(speak(client, "It is seven hundred forty-two."))
        < 1.25
    )


def test_piper_has_an_id_for_all_that_it_says_to_english(tmp_path, caplog):
    client = PiperVoice.load(Voice.load("english").export(tmp_path / "voice.onnx"))
    (chunk,) = client.synthesize("The area is 40% of it, at 10:45 on the 3rd!")
    assert 3 < len(chunk.audio_float_array) / chunk.sample_rate < 8 and not caplog.records


def test_the_graph_gives_the_source_filter_vocoders_samples():
    vocoder, g = load_vocoder(None, FeatureConfig(), torch.device("cpu")), Builder()
    mel = LogMel(FeatureConfig())(torch.from_numpy(Voice.load("english-small").synthesize("Yes.")))
    noise = np.random.default_rng(0).standard_normal(len(mel) * HOP, np.float32)
    g.RandomNormalLike = lambda _: g.Identity(noise)
    wave = source_filter(g, vocoder.network, "mel")
    graph = g.model({"mel": (FLOAT, ["frames", 80])}, wave, ["samples"]).SerializeToString()
    (found,) = onnxruntime.InferenceSession(graph).run(None, {"mel": mel.numpy()})
    np.testing.assert_allclose(found, vocoder(mel), atol=2e-3)


def test_it_has_what_sherpa_onnx_and_old_runtimes_need(english):
    model = onnx.shape_inference.infer_shapes(onnx.load(english))
    metadata = {x.key: x.value for x in model.metadata_props}
    assert (metadata["sample_rate"], metadata["frontend"]) == ("22050", "characters")
    lines = english.with_name("voice.onnx.tokens.txt").read_text(encoding="utf-8").splitlines()
    tokens = {line[0]: [int(line[2:])] for line in lines}
    assert tokens.items() <= PiperVoice.load(english).config.phoneme_id_map.items()
    assert list(filter(str.isspace, tokens)) == [" "] and tokens["$"] == [int(metadata["eos_id"])]

    def argmax_inputs(graph):
        types = {x.name: x.type.tensor_type.elem_type for x in graph.value_info}
        for node in graph.node:
            yield from [types[node.input[0]]] if node.op_type == "ArgMax" else []
            yield from (kind for x in node.attribute for kind in argmax_inputs(x.g))

    assert set(argmax_inputs(model.graph)) == {FLOAT}


def test_griffin_lim_is_refused_with_a_remedy(tmp_path):
    voice = Voice.load(write_random_voice(tmp_path), vocoder="griffin-lim")
    with pytest.raises(UserError, match="train vocoder"):
        voice.export(tmp_path / "voice.onnx")
    assert not list(tmp_path.glob("*.onnx*"))
