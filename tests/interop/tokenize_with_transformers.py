"""Prints the tokens that Hugging Face's `tokenizers` makes of some texts.

usage: tokenize_with_transformers.py VOCABULARY.json TEXTS.json
"""

import json
import sys
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import GemmaTokenizer


def tokenizer_of(vocabulary: dict[str, Any]) -> Any:
    ids = {token: index for index, token in enumerate(vocabulary["tokens"])}
    merges = [tuple(merge.split(" ")) for merge in vocabulary["merges"]]
    if "pattern" not in vocabulary:
        gemma = GemmaTokenizer(vocab=ids, merges=merges).backend_tokenizer
        gemma.encode_special_tokens = "markers" not in vocabulary  # As text.
        return gemma
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=vocabulary["whole_words"]))
    if vocabulary["nfc"]:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(vocabulary["pattern"]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return tokenizer


if __name__ == "__main__":
    vocabulary, texts = (json.loads(Path(name).read_text()) for name in sys.argv[1:])
    tokenizer = tokenizer_of(vocabulary)
    tokenizer.add_special_tokens(vocabulary.get("markers", []))
    print(json.dumps([tokenizer.encode(text, add_special_tokens=False).ids for text in texts]))
