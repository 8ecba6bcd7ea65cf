import asyncio
import hashlib
import json

import gguf
import numpy as np
import pytest

from agentctl_shell.errors import AgentctlError, Unavailable
from agentctl_shell.models.local import convert, starter

CONFIG = {
    "vocab_size": 5,
    "hidden_size": 32,
    "shared_intermediate_size": 32,
    "max_position_embeddings": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "attention_multiplier": 0.5,
    "embedding_multiplier": 12,
    "residual_multiplier": 0.25,
    "logits_scaling": 4,
    "rope_theta": 10000,
    "bos_token_id": 3,
    "eos_token_id": 3,
    "pad_token_id": 3,
}
TOKENIZER = {
    "model": {"vocab": {"ab": 2, "a": 0, "b": 1}, "merges": [["a", "b"]]},
    "added_tokens": [
        {"id": 3, "content": "<|end|>", "special": True},
        {"id": 4, "content": "<tool_call>", "special": False},
    ],
}


def numbered_rows(count):
    return np.arange(count, dtype="<f4").repeat(32).reshape(count, 32)


def safetensors(tensors):
    header, data = {"__metadata__": {}}, b""
    for name, weights in tensors.items():
        raw = (weights.view("<u4") >> 16).astype("<u2").tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": weights.shape, "data_offsets": offsets}
        data += raw
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


FILES = {
    "config.json": json.dumps(CONFIG).encode(),
    "tokenizer.json": json.dumps(TOKENIZER).encode(),
    "chat_template.jinja": b"{{ messages }}",
    "model.safetensors": safetensors(
        {
            "embed_tokens": numbered_rows(5),
            "norm": np.full(32, -1.5, "<f4"),
            "layers.0.self_attn.q_proj": numbered_rows(32),
            "layers.0.self_attn.k_proj": numbered_rows(8),
            "layers.0.self_attn.v_proj": numbered_rows(8),
            "layers.0.shared_mlp.input_linear": numbered_rows(64),
            "layers.0.shared_mlp.output_linear": numbered_rows(32),
        }
    ),
}


@pytest.fixture
def converted(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    convert.convert(tmp_path, tmp_path / "m.gguf", print)
    return gguf.GGUFReader(tmp_path / "m.gguf")


def test_tensors_are_renamed_split_and_interleaved(converted):
    tensors = {t.name.removesuffix(".weight"): gguf.dequantize(t.data, t.tensor_type) for t in converted.tensors}
    assert tensors.pop("output_norm").tolist() == [-1.5] * 32
    assert {name: weights[:, 0].round().tolist() for name, weights in tensors.items()} == {
        "token_embd": [0, 1, 2, 3, 4],
        "blk.0.attn_q": [head + row for head in range(0, 32, 4) for row in (0, 2, 1, 3)],
        "blk.0.attn_k": [0, 2, 1, 3, 4, 6, 5, 7],
        "blk.0.attn_v": list(range(8)),
        "blk.0.ffn_gate": list(range(32)),
        "blk.0.ffn_up": list(range(32, 64)),
        "blk.0.ffn_down": list(range(32)),
    }


def test_scales_and_tokenizer_are_carried_over(converted):
    expected = {
        "granite.attention.scale": 0.5,
        "granite.embedding_scale": 12,
        "granite.residual_scale": 0.25,
        "granite.logit_scale": 4,
        "granite.rope.dimension_count": 4,
        "tokenizer.ggml.tokens": ["a", "b", "ab", "<|end|>", "<tool_call>"],
        "tokenizer.ggml.token_type": [
            *[gguf.TokenType.NORMAL] * 3,
            gguf.TokenType.CONTROL,
            gguf.TokenType.USER_DEFINED,
        ],
        "tokenizer.ggml.merges": ["a b"],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": "{{ messages }}",
    }
    assert {name: converted.fields[name].contents() for name in expected} == expected


def publish(files, hub, monkeypatch):
    hub.files = dict(files)
    monkeypatch.setattr(starter, "REPO", "owner/repo")
    monkeypatch.setattr(starter, "REVISION", "main")
    monkeypatch.setattr(starter, "SHA256", {name: hashlib.sha256(data).hexdigest() for name, data in files.items()})


def test_the_starter_is_built_once_and_only_the_gguf_stays(hub, env, monkeypatch):
    publish(FILES, hub, monkeypatch)
    path = asyncio.run(starter.obtain(env, print))
    assert len(gguf.GGUFReader(path).tensors) == 8
    assert list(path.parent.iterdir()) == [path]
    hub.files.clear()
    assert asyncio.run(starter.obtain(env, pytest.fail)) == path


def test_weights_other_than_the_pinned_ones_are_refused(hub, env, monkeypatch):
    publish(FILES, hub, monkeypatch)
    hub.files["model.safetensors"] += b"more"
    with pytest.raises(Unavailable, match=r"model\.safetensors was damaged"):
        asyncio.run(starter.obtain(env, print))


def test_a_failed_conversion_says_why_and_leaves_no_model(hub, env, monkeypatch):
    publish(FILES | {"model.safetensors": FILES["model.safetensors"].replace(b"BF16", b"F8_0")}, hub, monkeypatch)
    for _ in range(2):
        with pytest.raises(AgentctlError, match=r"again\.\n  ValueError: .* is F8_0, not BF16$"):
            asyncio.run(starter.obtain(env, print))
    assert len(hub.starts) == len(FILES)
