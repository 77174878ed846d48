"""Files that llama.cpp's tools quantise and split score a text as their dequantised F32 twins do.

The twins hold the same weights, so they differ only in that block formats take int8 activations. Rounding
32 normal values to 127 steps of their largest (2.3 deviations) errs by 2.3 / 127 / sqrt(12) = 0.5%. A token
passes nine such roundings, four a layer and one at the output: 1.6% in all, of logits whose deviation is 2.
So the expected error is 0.03. The limit on its rms is three times that, and on the largest five times more.
Every expert is always chosen, so that no rounding can change a route.
"""

import gguf
import numpy as np
import pytest
from conftest import daemon_starter
from peers import llama_tool
from test_trained_model import DATA, PROSE

RMS_LIMIT, LARGEST_LIMIT = 0.1, 0.5
WIDTH, HEADS, EXPERTS, LAYERS, VOCABULARY = 256, 2, 4, 2, 258
# These need an importance matrix, which llama.cpp does not make for the embeddings.
NOT_FOR_EMBEDDINGS = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS"]
TYPES = "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ3_S IQ4_NL IQ4_XS MXFP4".split()  # noqa: SIM905


def write_model(path, tensors):
    writer = gguf.GGUFWriter(path, "qwen3moe")
    writer.add_block_count(LAYERS)
    writer.add_context_length(2048)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_expert_feed_forward_length(WIDTH)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(EXPERTS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_key_length(WIDTH // HEADS)
    writer.add_value_length(WIDTH // HEADS)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*gguf.vocab.bytes_to_unicode().values(), "th", "<|endoftext|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * (VOCABULARY - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["t h"])
    writer.add_eos_token_id(VOCABULARY - 1)
    for name, values in tensors.items():
        writer.add_tensor(name, np.float32(values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    source = np.random.default_rng(7)

    def matrix(*rows):
        return source.normal(0, WIDTH**-0.5, (*rows, WIDTH))

    def norm(length=WIDTH):
        return source.uniform(0.8, 1.2, length)

    tensors = {
        "token_embd": matrix(VOCABULARY) * WIDTH**0.5,
        "output_norm": norm(),
        "output": 2 * matrix(VOCABULARY),
    }
    for n in range(LAYERS):
        layer = {"attn_norm": norm(), "ffn_norm": norm(), "ffn_gate_inp": matrix(EXPERTS)}
        layer |= {f"attn_{name}_norm": norm(WIDTH // HEADS) for name in "qk"}
        layer |= {f"attn_{name}": matrix(WIDTH) for name in ("q", "k", "v", "output")}
        layer |= {f"ffn_{name}_exps": 1.5 * matrix(EXPERTS, WIDTH) for name in ("gate", "up", "down")}
        tensors |= {f"blk.{n}.{name}": values for name, values in layer.items()}
    path = tmp_path_factory.mktemp("original") / "original.gguf"
    return write_model(path, {f"{name}.weight": values for name, values in tensors.items()})


@pytest.fixture(scope="module")
def importance(original):
    path = original.with_name("imatrix.gguf")
    llama_tool(
        "imatrix",
        "-m",
        original,
        "-f",
        DATA / "prose.txt",
        "-c",
        256,
        "-t",
        1,
        "--process-output",
        "-o",
        path,
    )
    return path


def scores(model):
    with daemon_starter() as start:
        choice = start(model, "--context", 1024).complete(PROSE[:600], echo=True, logprobs=0, max_tokens=0)
    return np.array(choice["logprobs"]["token_logprobs"][1:])


def quantise(original, importance, path, kind):
    """llama-quantize's types are recipes, so each tensor's type is forced instead."""
    embedding = "Q8_0" if kind in NOT_FOR_EMBEDDINGS else kind
    types = [
        "--tensor-type",
        f"blk={kind}",
        "--output-tensor-type",
        kind,
        "--token-embedding-type",
        embedding,
    ]
    llama_tool("quantize", "--imatrix", importance, *types, original, path, "Q8_0", 1)
    tensors = gguf.GGUFReader(path).tensors
    assert sum(tensor.tensor_type.name == kind for tensor in tensors) >= 7 * LAYERS + 1
    return {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}


@pytest.mark.parametrize("kind", TYPES + NOT_FOR_EMBEDDINGS)
def test_a_split_quantised_file_scores_like_its_twin(original, importance, tmp_path, kind):
    twin = write_model(tmp_path / "twin.gguf", quantise(original, importance, tmp_path / "whole.gguf", kind))
    llama_tool("gguf-split", "--split-max-tensors", 10, tmp_path / "whole.gguf", tmp_path / "split")
    errors = scores(tmp_path / "split-00001-of-00003.gguf") - scores(twin)
    largest, rms = np.abs(errors).max(), np.sqrt(np.mean(errors**2))
    print(f"{kind}: largest {largest:.4f}, rms {rms:.4f}")
    assert rms < RMS_LIMIT
    assert largest < LARGEST_LIMIT


def test_a_set_whose_first_shard_has_no_tensors_loads(original, tmp_path):
    llama_tool("gguf-split", "--no-tensor-first-split", original, tmp_path / "split")
    assert np.array_equal(scores(tmp_path / "split-00001-of-00002.gguf"), scores(original))


def test_the_limit_would_catch_weights_that_are_off_by_a_4_bit_rounding(original, importance, tmp_path):
    quantise(original, importance, tmp_path / "rounded.gguf", "Q4_K")
    assert np.sqrt(np.mean((scores(tmp_path / "rounded.gguf") - scores(original)) ** 2)) > RMS_LIMIT
