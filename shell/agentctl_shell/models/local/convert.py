"""Convert a dense Granite 4 model from safetensors to a Q8_0 GGUF. Run as: python -m MODULE SOURCES TARGET."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]

_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "shared_mlp.output_linear": "ffn_down",
}


def convert(sources: Path, target: Path, progress: Callable[[int, int], None]) -> None:
    config = json.loads((sources / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "granite")
    _add_architecture(writer, config)
    _add_tokenizer(writer, config, sources)
    q8 = gguf.GGMLQuantizationType.Q8_0
    for source_name, source in _read_tensors(sources / "model.safetensors", progress):
        for name, weights in _as_llama(source_name, source, config):
            if weights.ndim == 1:
                writer.add_tensor(f"{name}.weight", weights)
            else:
                writer.add_tensor(f"{name}.weight", gguf.quantize(weights, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], sources: Path) -> None:
    tokenizer = json.loads((sources / "tokenizer.json").read_bytes())
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        # The server hides control tokens, and must see <tool_call> in order to parse a call.
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list([tokens[number][0] for number in range(config["vocab_size"])])
    writer.add_token_types([tokens[number][1] for number in range(config["vocab_size"])])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template((sources / "chat_template.jinja").read_text(encoding="utf-8"))


def _read_tensors(path: Path, progress: Callable[[int, int], None]) -> Iterator[tuple[str, Weights]]:
    """Read by hand, because the safetensors package cannot give bfloat16 to numpy."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        data_start, size = file.tell(), path.stat().st_size
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} is {entry['dtype']}, not BF16")
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            bits = np.frombuffer(file.read(end - start), "<u2").astype(np.uint32)
            bits <<= 16  # a bfloat16 is the upper half of a float32
            yield name, bits.view(np.float32).reshape(entry["shape"])
            progress(data_start + end, size)


def _as_llama(name: str, weights: Weights, config: dict[str, Any]) -> list[tuple[str, Weights]]:
    role, block = name.removeprefix("model.").removesuffix(".weight"), ""
    if role.startswith("layers."):
        _, layer, role = role.split(".", 2)
        block = f"blk.{layer}."
    match role:
        case "shared_mlp.input_linear":
            gate, up = np.split(weights, 2)
            return [(f"{block}ffn_gate", gate), (f"{block}ffn_up", up)]
        case "self_attn.q_proj":
            weights = _interleave(weights, config["num_attention_heads"])
        case "self_attn.k_proj":
            weights = _interleave(weights, config["num_key_value_heads"])
    return [(block + _NAMES[role], weights)]


def _interleave(weights: Weights, heads: int) -> Weights:
    """Transformers rotates each row with its partner in the head's other half; llama.cpp rotates neighbours."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


if __name__ == "__main__":
    try:
        convert(Path(sys.argv[1]), Path(sys.argv[2]), print)
    except (OSError, ValueError, MemoryError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
