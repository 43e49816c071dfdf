"""Models of the wav2vec2 family with random weights, as transformers saves them."""

import json

import torch
import transformers

# The blank is not first, as in most fine-tuned XLS-R models.
VOCABULARY = ["A", "B", "|", "C", "<unk>", "<pad>", "Z"]
OUR_COLUMNS = [5, 0, 1, 2, 3, 6]
LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
KINDS = {
    "base": ("wav2vec2", {}),
    "xls-r": ("wav2vec2", LARGE),
    "mms": ("wav2vec2", LARGE | {"adapter_attn_dim": 4}),
    "hubert": ("hubert", {}),
    "wavlm": ("wavlm", {}),
}
SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": [8] * 7,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "vocab_size": len(VOCABULARY),
    "pad_token_id": 5,
    "initializer_range": 0.3,
}


def write_model(folder, kind="base", has_head=True):
    """Returns the model, in eval mode."""
    model_type, changes = KINDS[kind]
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **changes)
    torch.manual_seed(0)
    auto = transformers.AutoModelForCTC if has_head else transformers.AutoModelForPreTraining
    model = auto.from_config(config).eval()
    if has_head:  # Whatever a version of transformers draws, the model then writes something.
        model.lm_head.bias.data[SIZES["pad_token_id"]] = -3
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    if has_head:
        rows = {name: row for row, name in enumerate(VOCABULARY)}
        language = {"target_lang": "eng"} if kind == "mms" else {}
        vocabulary = folder / "vocab.json"
        vocabulary.write_text(json.dumps({"eng": rows} if language else rows), encoding="utf-8")
        transformers.Wav2Vec2CTCTokenizer(str(vocabulary), **language).save_pretrained(folder)
    return model
