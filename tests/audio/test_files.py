import gc
import io
import struct

import av
import numpy as np
import psutil
import pytest
import soundfile
import torch
from support import prepared, write_audio

from lightning_tts.audio.decoding import open_decoder
from lightning_tts.audio.files import AudioError, find_audio_files, read_header, read_samples
from lightning_tts.audio.windows import read_windows
from lightning_tts.data.cuts import load_wave
from lightning_tts.errors import UserError
from lightning_tts.gc_pause import paused_gc

RATE_HZ = 16_000


def sweep(seconds):
    """16-bit samples in which no two stretches are alike, so that a shift shows."""
    time = np.arange(seconds * RATE_HZ) / RATE_HZ
    return (np.round(9000 * np.sin(2000 * time + 2000 * time**2 / seconds)) / 2**15).astype("f4")


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def encode(path, wave, form, codec, *, piped=False, bit_rate=48_000, rate_hz=RATE_HZ):
    """Write with FFmpeg, which cannot go back to finish the header of a pipe."""
    target = Pipe() if piped else io.BytesIO()
    with av.open(target, "w", format=form) as container:
        stream = container.add_stream(codec, rate_hz, layout="mono")
        stream.bit_rate = bit_rate
        container.start_encoding()
        frame = av.AudioFrame.from_ndarray((wave[None] * 2**15).astype("i2"), "s16", "mono")
        frame.sample_rate, frame.pts = RATE_HZ, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(target.getvalue())
    return path


def streamed(path):
    return torch.cat([wave for _, wave, _ in read_windows(path, 1.5)]).numpy()


def only_clip(root):
    (root / "metadata.csv").write_text("a|Hello\n", "utf-8")
    (utterance,) = prepared(root).train
    return utterance


@pytest.mark.parametrize(
    ("suffix", "form", "codec"),
    [
        (".m4a", "ipod", "aac"),
        (".mp4", "mp4", "aac"),
        (".webm", "webm", "libopus"),
        (".aiff", "aiff", "pcm_s16be"),
        (".wav", "ipod", "aac"),
        (".rec", "mp3", "mp3"),
    ],
)
def test_a_clip_is_read_in_any_format_whatever_its_suffix(tmp_path, suffix, form, codec):
    wave = sweep(2)
    path = encode(tmp_path / f"wavs/a{suffix}", wave, form, codec)
    (tmp_path / f"wavs/._a{suffix}").write_bytes(b"\0\5\x16\7 macOS's side file")
    utterance = only_clip(tmp_path)
    assert utterance.duration == pytest.approx(2, abs=0.07)
    assert np.corrcoef(load_wave(utterance, RATE_HZ)[: len(wave)], wave)[0, 1] > 0.95
    assert find_audio_files(tmp_path) == [path]


def test_an_mp3_with_no_length_header_is_read_whole(tmp_path):
    """Its first frames' bit rate gives an estimate that is far too short, or far too long."""
    for bit_rates in [(128_000, 16_000), (16_000, 128_000)]:
        path = tmp_path / "a.mp3"
        parts = [
            encode(path, sweep(2), "mp3", "mp3", piped=True, bit_rate=bit_rate).read_bytes()
            for bit_rate in bit_rates
        ]
        path.write_bytes(b"".join(parts))
        assert read_header(path).seconds == pytest.approx(4.1, abs=0.15)
        assert len(read_samples(path)) == len(streamed(path)) == read_header(path).num_samples


def test_joined_mp3s_are_not_taken_for_a_cut_off_one(tmp_path):
    path = tmp_path / "a.mp3"
    parts = [encode(path, sweep(2), "mp3", "mp3", bit_rate=n).read_bytes() for n in (16e3, 128e3)]
    path.write_bytes(b"".join(parts))
    assert read_header(path).seconds == pytest.approx(4.1, abs=0.15)


@pytest.mark.parametrize("seconds", [2, 3])
def test_joined_flacs_are_read_whole(tmp_path, seconds):
    path, waves = tmp_path / "a.flac", [sweep(2), sweep(seconds)]
    path.write_bytes(b"".join([write_audio(path, wave).read_bytes() for wave in waves]))
    np.testing.assert_array_equal(read_samples(path)[:, 0], np.concatenate(waves))
    np.testing.assert_array_equal(streamed(path), np.concatenate(waves))


@pytest.mark.parametrize(
    ("form", "codec"), [("ipod", "aac"), ("aiff", "pcm_s16be"), ("w64", "pcm_s16le")]
)
def test_joined_files_of_which_only_the_first_would_be_read_are_refused(tmp_path, form, codec):
    path = encode(tmp_path / "a", sweep(1), form, codec)
    path.write_bytes(path.read_bytes() * 2)
    for read in (read_header, streamed):
        with pytest.raises(AudioError, match="joined"):
            read(path)


def test_joined_sphere_files_are_refused(tmp_path):
    soundfile.write(path := tmp_path / "a.sph", sweep(1), RATE_HZ, format="NIST")
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(AudioError, match="joined"):
        read_header(path)


@pytest.mark.parametrize(("form", "codec"), [("wav", "pcm_s16le"), ("mp3", "mp3")])
def test_audio_past_the_limit_is_refused(tmp_path, monkeypatch, form, codec):
    monkeypatch.setattr("lightning_tts.audio.files.MAX_HOURS", 1 / 3600)
    for read in (read_header, streamed):
        with pytest.raises(AudioError, match="over the limit"):
            read(encode(tmp_path / "a", sweep(2), form, codec))


@pytest.mark.parametrize("second_rate_hz", [RATE_HZ, 22_050])
def test_decoding_leaves_no_thread_for_a_forked_worker_to_wait_for(tmp_path, second_rate_hz):
    path = tmp_path / "a.mp3"
    parts = [
        encode(path, sweep(1), "mp3", "mp3", piped=True, rate_hz=rate_hz).read_bytes()
        for rate_hz in (RATE_HZ, second_rate_hz)
    ]
    path.write_bytes(b"".join(parts))
    gc.collect()
    before = psutil.Process().num_threads()
    with paused_gc():
        assert read_header(path).seconds == pytest.approx(2.1, abs=0.15)
        assert psutil.Process().num_threads() <= before


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "DOUBLE"])
def test_ffmpeg_gives_the_same_stereo_samples_as_libsndfile(tmp_path, subtype):
    path = write_audio(tmp_path / "a.wav", np.stack([sweep(1), sweep(1)[::-1]], 1), subtype=subtype)
    with open_decoder(path) as decoder:
        samples = np.concatenate(list(decoder))
    assert samples.dtype == np.float32
    np.testing.assert_array_equal(samples, soundfile.read(path, dtype="float32")[0])


@pytest.mark.parametrize(("form", "codec"), [("flac", "flac"), ("wav", "pcm_s16le")])
def test_lossless_audio_from_a_pipe_has_its_exact_samples(tmp_path, form, codec):
    path = encode(tmp_path / f"a.{form}", sweep(2), form, codec, piped=True)
    assert read_header(path).num_samples == 2 * RATE_HZ
    np.testing.assert_array_equal(read_samples(path)[:, 0], sweep(2))


@pytest.mark.parametrize("stated_bytes", [0, 8000])
def test_a_wav_whose_recorder_was_killed_is_read_whole(tmp_path, stated_bytes):
    path = write_audio(tmp_path / "a.wav", sweep(2))
    raw = bytearray(path.read_bytes())
    struct.pack_into("<I", raw, 4, 36 + stated_bytes)
    struct.pack_into("<I", raw, 40, stated_bytes)
    path.write_bytes(raw)
    np.testing.assert_array_equal(read_samples(path)[:, 0], sweep(2))


def test_a_tag_after_a_wav_is_not_audio(tmp_path):
    path = write_audio(tmp_path / "a.wav", sweep(1))
    path.write_bytes(path.read_bytes() + b"ID3" + b"cover art" * 1000)
    assert read_header(path).num_samples == RATE_HZ


@pytest.mark.parametrize(
    ("form", "codec"),
    [
        ("wav", "pcm_s16le"),
        ("aiff", "pcm_s16be"),
        ("flac", "flac"),
        ("mp3", "mp3"),
        ("webm", "libopus"),
    ],
)
def test_a_cut_off_file_is_no_clip_but_is_transcribed_with_a_warning(
    tmp_path, monkeypatch, form, codec
):
    warnings = []
    monkeypatch.setattr("lightning_tts.audio.files.warn", warnings.append)
    path = encode(tmp_path / f"a.{form}", sweep(4), form, codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(AudioError, match="cut off"):
        read_header(path)
    assert 1.2 < sum(len(wave) / rate_hz for _, wave, rate_hz in read_windows(path, 15)) < 2.8
    assert len(warnings) == 1 and "cut off" in warnings[0]


def test_an_inverted_channel_does_not_cancel_the_speech(tmp_path):
    wave = sweep(2)
    path = write_audio(tmp_path / "wavs/a.wav", np.stack([wave, -wave], 1))
    np.testing.assert_array_equal(load_wave(only_clip(tmp_path), RATE_HZ), wave)
    np.testing.assert_array_equal(streamed(path), wave)


@pytest.mark.parametrize(("gain", "scale"), [(2**15, 2**15), (2**31, 2**31), (5, 1)])
def test_floats_at_an_integer_scale_are_scaled_even_in_a_quiet_span(tmp_path, gain, scale):
    wave = np.concatenate([sweep(1) / 2**12, sweep(1)]) * gain
    path = write_audio(tmp_path / "a.wav", wave, subtype="FLOAT")
    np.testing.assert_array_equal(read_samples(path, 0, 0.5)[:, 0], wave[:8000] / scale)
    np.testing.assert_array_equal(streamed(path), wave / scale)


@pytest.mark.parametrize("seconds", [3, 32])
def test_a_span_of_an_mp3_is_that_span_of_the_whole(tmp_path, monkeypatch, seconds):
    monkeypatch.setenv("LIGHTNING_TTS_CACHE", str(tmp_path / "cache"))
    path = encode(tmp_path / "a.mp3", sweep(seconds), "mp3", "mp3")
    whole, _ = soundfile.read(path)  # mpg123, not FFmpeg
    assert read_header(path)[2:] == (len(whole), 1, "mp3")
    assert len(list(tmp_path.glob("cache/audio/*.wav"))) == (seconds > 30)
    if seconds > 30:
        monkeypatch.setattr(av, "open", None)  # it is decoded only once
    np.testing.assert_allclose(read_samples(path, 1.5, 1)[:, 0], whole[24_000:40_000], atol=1e-4)


def test_a_full_cache_is_not_blamed_on_the_recording(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(UserError, match="LIGHTNING_TTS_CACHE") as caught:
        read_header(encode(tmp_path / "a.flac", sweep(31), "flac", "flac", piped=True))
    assert not isinstance(caught.value, AudioError)


def test_a_playlist_opens_no_other_file(tmp_path):
    encode(tmp_path / "a.mp3", sweep(1), "mp3", "mp3")
    (tmp_path / "b.wav").write_text("ffconcat version 1.0\nfile a.mp3\n", "utf-8")
    with pytest.raises(AudioError, match="cannot be read"):
        read_header(tmp_path / "b.wav")
