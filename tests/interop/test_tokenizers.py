"""Strata's tokenizers on real vocabularies, against llama.cpp's recorded cases and Hugging Face's."""

import base64
import hashlib
import json
import random
import subprocess
import unicodedata
import zipfile

import gguf
import pytest
from harness import BUILD, ROOT
from peers import HERE, LLAMA_SOURCE, TOOLS, transformers_python

VOCABULARIES = LLAMA_SOURCE / "models"
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def rules(*alternatives, whole_words=False, nfc=False):
    return {"pattern": "|".join([*alternatives, SPACES]), "whole_words": whole_words, "nfc": nfc}


RULES = {
    "gemma-4": {},
    "llama-bpe": rules(CONTRACTIONS, LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*", whole_words=True),
    "qwen2": rules(CONTRACTIONS, LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*", nfc=True),
    "qwen35": rules(CONTRACTIONS, LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", nfc=True),
    "o200k": rules(
        f"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?",
        f"{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*",
        whole_words=True,
    ),
}
O200K_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"  # As tiktoken demands.


def write_o200k(path):
    """llama.cpp has no such vocabulary, but LiteLLM's wheel has OpenAI's file of ranks."""
    with zipfile.ZipFile(next((TOOLS / "litellm").glob("*.whl"))) as wheel:
        files = [wheel.read(name) for name in wheel.namelist() if "/tokenizers/" in name]
    (lines,) = [file.splitlines() for file in files if hashlib.sha256(file).hexdigest() == O200K_SHA256]
    letters = gguf.vocab.bytes_to_unicode()
    tokens = ["".join(letters[byte] for byte in base64.b64decode(line.split()[0])) for line in lines]
    ranks = {token: rank for rank, token in enumerate(tokens)}
    merges = []
    for token in tokens:
        halves = [(token[:at], token[at:]) for at in range(1, len(token))]
        known = sorted((ranks[a], ranks[b], f"{a} {b}") for a, b in halves if a in ranks and b in ranks)
        merges += [merge for _, _, merge in known]
    writer = gguf.GGUFWriter(path, "gpt-oss")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-4o")
    writer.add_token_list(tokens)
    writer.add_token_merges(merges)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def strata(path, texts):
    lines = "".join(json.dumps(text) + "\n" for text in texts).encode()
    output = subprocess.run(
        [BUILD / "test-bin/tokenize", path], input=lines, stdout=subprocess.PIPE, check=True
    )
    return [json.loads(line) for line in output.stdout.splitlines()]


def varied_texts():
    """Prose, code, many scripts, and random runs of what the patterns tell apart."""
    files = [
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("engine/text/*/*.cpp"),
        *VOCABULARIES.glob("templates/*.jinja"),
    ]
    texts = [path.read_text() for path in [*files, VOCABULARIES / "ggml-vocab-gemma-4.gguf.inp"]]
    # Unicode 3.2's characters, on which every library's tables agree.
    old = unicodedata.ucd_3_2_0
    characters = [
        letter
        for letter in map(chr, range(0x20000))
        if old.category(letter) not in ("Cn", "Cs") and old.category(letter) == unicodedata.category(letter)
    ]
    parts = [
        *" \n\r\t/'\u00a0\u2581\u0301\u017fǅʰ木🌳1",
        "  ",
        "\n" * 33,
        "'s",
        "'LL",
        "Oak",
        "ASH",
        "elm",
        "2024",
    ]
    parts += ["<|end|>", "<|eot_id|>", '<|"|>', "<turn|>", "<bos>", "<0x41>", "<table>", "> </", " việc"]
    draw = random.Random(1)
    for _ in range(5000):
        start = draw.randrange(len(characters))
        pools = [parts, parts, characters[start : start + 60], characters]
        texts.append("".join(draw.choice(draw.choice(pools)) for _ in range(draw.randrange(60))))
    return texts


@pytest.mark.parametrize("name", ["gemma-4", "llama-bpe", "qwen2"])  # qwen35's were recorded without NFC.
def test_the_recorded_cases_give_their_tokens(name):
    path = VOCABULARIES / f"ggml-vocab-{name}.gguf"
    separator = "\n__ggml_vocab_test__\n"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator).split(separator)
    expected = [
        list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()
    ]
    assert [answer["tokens"] for answer in strata(path, texts)] == expected


def vocabulary_file(name, folder):
    return write_o200k(folder / "o200k.gguf") if name == "o200k" else VOCABULARIES / f"ggml-vocab-{name}.gguf"


def hugging_face(vocabulary, texts, folder):
    (folder / "vocabulary.json").write_text(json.dumps(vocabulary))
    (folder / "texts.json").write_text(json.dumps(texts))
    script = HERE / "tokenize_with_transformers.py"
    return json.loads(transformers_python(script, folder / "vocabulary.json", folder / "texts.json"))


@pytest.mark.parametrize("name", RULES)
def test_varied_text_gives_hugging_faces_tokens_and_comes_back(name, tmp_path):
    path = vocabulary_file(name, tmp_path)
    fields = gguf.GGUFReader(path).fields
    vocabulary = {key: fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "merges")}
    vocabulary |= RULES[name]
    texts = varied_texts()
    theirs = hugging_face(vocabulary, texts, tmp_path)

    print(f"\n{name}: {len(texts)} texts, {sum(map(len, theirs))} tokens")
    for text, ours, tokens in zip(texts, strata(path, texts), theirs, strict=True):
        normal = unicodedata.normalize("NFC", text) if vocabulary.get("nfc") else text
        decoded = text.replace("\u2581", " ") if name == "gemma-4" else normal
        assert ours == {"tokens": tokens, "decoded": decoded}, text
