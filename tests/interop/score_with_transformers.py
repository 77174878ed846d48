"""Print, as JSON, the tokens and perplexity that transformers gives a text, in fp32.

    score_with_transformers.py OWNER/REPOSITORY TEXT_FILE

tests/e2e/data/prose.expected.json is this script's output for prose.txt, which quotes Lincoln, Carroll,
Melville and Conan Doyle, all in the public domain.
"""

import json
import math
import sys
from pathlib import Path

import torch
import transformers


def main(repository: str, text_file: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    tokens = tokenizer(Path(text_file).read_text(), add_special_tokens=False).input_ids
    with torch.no_grad():
        loss = model(torch.tensor([tokens]), labels=torch.tensor([tokens])).loss
    versions = f"transformers {transformers.__version__}, torch {torch.__version__}"
    print(json.dumps({"model": repository, "by": versions, "perplexity": math.exp(loss), "tokens": tokens}))


if __name__ == "__main__":
    main(*sys.argv[1:])
