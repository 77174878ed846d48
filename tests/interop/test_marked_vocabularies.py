"""Scripted models with the real templates and vocabularies of gpt-oss, Gemma 4 and Llama 3."""

# Fixtures are imported.
# ruff: noqa: F811

import itertools

import gguf
import pytest
from dialects import CHAT
from gguf import GGUFValueType, TokenType
from test_marked_replies import (  # noqa: F401
    THINKING,
    caller,
    family,
    name,
    scripted_model,
    speaker,
    test_a_call_is_read,
    test_a_strict_call_is_held_to_its_schema,
    test_reasoning_and_the_answer_come_apart,
    test_thinking_is_cut_short_or_turned_off,
)
from test_marked_templates import CONVERSATIONS, template  # noqa: F401
from test_templates import JINJA2, RICH_TOOLS, texts_from
from test_tokenizers import RULES, hugging_face, vocabulary_file

REAL = {"harmony": "o200k", "gemma": "gemma-4", "llama": "llama-bpe"}
PREFIX = "tokenizer.ggml."
FIRST_TAG = 256
BYTE_OF_LETTER = {letter: byte for byte, letter in gguf.vocab.bytes_to_unicode().items()}


def keys_of(reader):
    return {key: (field.contents(), field.types) for key, field in reader.fields.items()}


@pytest.fixture(scope="module")
def real_keys(name, family, tmp_path_factory):
    """A marker that the file lacks, as OpenAI's list of ranks lacks them all, is added."""
    keys = keys_of(gguf.GGUFReader(vocabulary_file(REAL[name], tmp_path_factory.mktemp("vocabulary"))))
    keys = {key: value for key, value in keys.items() if key.startswith(PREFIX) and "scores" not in key}
    tokens, _ = keys[PREFIX + "tokens"]
    plain = [TokenType.NORMAL] * len(tokens), [GGUFValueType.ARRAY, GGUFValueType.INT32]
    types, _ = keys.setdefault(PREFIX + "token_type", plain)
    missing = [marker for marker in family.markers.split() if marker not in tokens]
    tokens += missing
    types += [TokenType.CONTROL] * len(missing)
    return keys


def graft(path, ids, real_keys, markers):
    """Gives a scripted model the vocabulary. Its markers become the real ones, and the rest is added."""
    model = gguf.GGUFReader(path)
    keys = keys_of(model)
    own = list(zip(keys[PREFIX + "tokens"][0], keys[PREFIX + "token_type"][0], strict=True))
    tokens, types = (list(real_keys[PREFIX + key][0]) for key in ("tokens", "token_type"))
    rows = [0] * len(tokens)
    for token, (spelling, kind) in enumerate(own[FIRST_TAG:], FIRST_TAG):
        if spelling in markers and ids[spelling] == token:
            rows[tokens.index(spelling)] = token
        elif token >= min(ids.values()) or spelling == "<|im_end|>":
            if kind == TokenType.NORMAL and real_keys[PREFIX + "model"][0] == "gemma4":
                spelling = bytes(map(BYTE_OF_LETTER.get, spelling)).decode().replace(" ", "\u2581")
            tokens.append(spelling)
            types.append(kind)
            rows.append(token)

    writer = gguf.GGUFWriter(path.with_suffix(".real.gguf"), keys.pop("general.architecture")[0])
    keys = {key: value for key, value in keys.items() if not key.startswith((PREFIX, "GGUF."))} | real_keys
    for key, (value, kinds) in keys.items():
        grown = {"tokens": tokens, "token_type": types, "vocab_size": len(tokens)}.get(
            key.split(".")[-1], value
        )
        writer.add_key_value(key, grown, *kinds)
    for tensor in model.tensors:
        writer.add_tensor(tensor.name, tensor.data[rows] if len(tensor.data) == len(own) else tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path, {piece: rows.index(token) for piece, token in ids.items()}


@pytest.fixture(scope="module")
def start(start_shared_daemon, models, family, template, real_keys):
    def start(script):
        path, ids = graft(
            *scripted_model(models, family, template, script), real_keys, family.markers.split()
        )
        daemon = start_shared_daemon(path)
        daemon.ids = ids
        return daemon

    return start


def test_a_prompt_has_the_tokens_of_transformers(caller, name, family, template, real_keys, tmp_path):
    vocabulary = {key: real_keys[PREFIX + key][0] for key in ("tokens", "merges")} | RULES[REAL[name]]
    bos = vocabulary["tokens"][real_keys[PREFIX + "bos_token_id"][0]] if name != "harmony" else ""
    vocabulary["markers"] = f"{family.markers} {bos}".split()
    bodies = [
        {"messages": messages, "tools": tools} | options
        for messages, tools, options in itertools.product(CONVERSATIONS, [None, RICH_TOOLS], [{}, THINKING])
    ]
    variables = [body | {"add_generation_prompt": True, "bos_token": bos} for body in bodies]
    [texts] = texts_from(JINJA2, [{"template": template.read_text(), "variables": variables}])

    for index, tokens in enumerate(hugging_face(vocabulary, texts, tmp_path)):
        salt = {"cache_salt": str(index), "max_tokens": 1}
        turn = CHAT.read_whole(caller.post(CHAT.path, bodies[index] | salt))
        # The cache supplies only tokens that are the same.
        usage = caller.post("/v1/completions", {"prompt": [*tokens, 0]} | salt)["usage"]
        assert len(tokens) == turn.prompt_tokens == usage["prompt_tokens_details"]["cached_tokens"], texts[
            index
        ]
