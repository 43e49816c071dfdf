import numpy as np
import pytest
from support import (
    prepared,
    problems,
    texts,
    tiny_config,
    tone,
    tone_corpus,
    training_shards,
    write_audio,
)

from lightning_tts.corpora.preparation import prepare as prepare_module
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.data.dataset import ShardDataset
from lightning_tts.tasks import make_task
from lightning_tts.text.symbols import Symbols


def test_the_cache_is_used_until_a_file_changes_and_lies_outside_the_corpus(tmp_path, monkeypatch):
    root, reads, read = tone_corpus(tmp_path, 4), [], prepare_module.read_sources
    monkeypatch.setattr(
        prepare_module, "read_sources", lambda *a, **k: reads.append(a) or read(*a, **k)
    )
    before = sorted(root.rglob("*"))
    assert prepared(root) == prepared(root) and len(reads) == 1
    assert sorted(root.rglob("*")) == before
    write_audio(root / "wavs/clip0.wav", tone(3))
    assert prepared(root).train[0].duration == 3
    (root / "metadata.csv").write_text("clip0|new\nlater|too\n", "utf-8")
    assert texts(prepared(root)) == {"clip0": "new"}
    write_audio(root / "wavs/later.wav", tone(1))
    assert texts(prepared(root)) == {"clip0": "new", "later": "too"}
    for path in prepare_module.cache_dir("corpora").glob("*.json"):
        path.write_text("{", "utf-8")
    assert len(prepared(root).train) == 2


def test_a_stored_corpus_comes_back_whole_with_a_path_that_is_not_unicode(tmp_path, tones):
    corpus = prepared(tones, "data.dev_fraction=0.2")
    first = corpus.utterances[0]
    corpus.utterances[0] = first._replace(audio=first.audio._replace(path="\udce9\\é"), channel=1)
    for stored in (corpus, PreparedCorpus()):
        (tmp_path / "corpus.json").write_bytes(stored.to_json())
        assert PreparedCorpus.load(tmp_path / "corpus.json") == stored


def test_a_symbol_that_training_lacks_is_reported(tmp_path, tones):
    write_audio(tmp_path / "wavs/clip0.wav", tone(1))
    (tmp_path / "metadata.csv").write_text("clip0|abz", "utf-8")
    corpus = prepared(tones, f"data.dev={tmp_path}")
    assert [u.text for u in corpus.dev] == ["abz"] and len(corpus.train) == 25
    assert "'z'" in problems(corpus, "unseen symbol")[0].cause


@pytest.mark.parametrize("num_ranks", [2, 5])
def test_augmentation_follows_the_utterance_and_the_epoch_not_the_rank(tones, num_ranks):
    config, corpus = tiny_config("an4", tones, "data.max_duration=999"), prepared(tones)
    loader = ShardDataset(config, make_task(config, Symbols(corpus.symbols)).make_example)

    def mels(ranks, step):
        own = (next(training_shards(corpus.train, config, r, ranks, step)) for r in range(ranks))
        return {
            example.id: example.arrays["features"]
            for shard in own
            for example in loader[shard].examples
        }

    alone, shared, later = mels(1, 0), mels(num_ranks, 0), mels(1, 1)
    assert len(alone) == 25 and all(np.array_equal(alone[name], shared[name]) for name in alone)
    assert not any(np.array_equal(alone[name], later[name]) for name in alone)
    assert sum((mel == 0).all(axis=0).any() for mel in alone.values()) > 20
