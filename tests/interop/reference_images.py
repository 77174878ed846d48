"""Gives the tiny models that read images a vision tower, and a prompt with two pictures.

    reference_images.py LLAMA_CPP_SOURCE FOLDER [--wide] [--outtype TYPE] [--only FAMILY...]

FOLDER gets mmproj.gguf, which suits all of reference_models.py's models of these families. Each
FOLDER/FAMILY gets two pictures, prompt.json, and the fp32 logits.f32 that transformers computes for it.
It runs in the transformers environment of `make interop`. tests/data/images holds its output.
"""

import argparse
import json
import string
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from reference_models import (
    END_OF_TEXT,
    FAMILIES,
    LEAST_MARGIN,
    WIDTH,
    Family,
    Margins,
    convert,
    draw,
    make_model,
    make_tokenizer,
)

SEEING = ["qwen4exp", "qwen35moe", "qwen35"]
# The tokenizer has no tokens for images, so its last merge and its two chat tokens stand in.
START, PAD, END = END_OF_TEXT - 1, END_OF_TEXT + 1, END_OF_TEXT + 2
# The first shrinks across and grows down, to 4 by 3 tokens. The second does the opposite, to 2 by 5.
PICTURES = {"wide.png": (139, 90), "tall.png": (58, 171)}
TEXT_TOKENS = [5, 4, 16]  # before, between and after them
PATCH_SIDE, TOKEN_SIDE, LEAST_PIXELS = 16, 32, 4096
# As in the real tower, neither a head nor the network is a multiple of 32 wide. --wide has the real heads.
TOWER = {"depth": 2, "hidden_size": 32, "num_heads": 2, "intermediate_size": 80}
WIDE_TOWER = {"depth": 3, "hidden_size": 288, "num_heads": 4, "intermediate_size": 1072}
PROCESSOR = transformers.Qwen2VLImageProcessorPil(
    patch_size=PATCH_SIDE,
    image_mean=[0.5, 0.375, 0.625],
    image_std=[0.25, 0.5, 0.375],
    size={"shortest_edge": LEAST_PIXELS, "longest_edge": 4096 * TOKEN_SIDE**2},
)


def with_tower(family: Family, tower: dict[str, int]) -> Any:
    torch.manual_seed(1)
    text = make_model(family)
    kind = getattr(transformers, family.model.replace("ForCausalLM", "ForConditionalGeneration"))
    config = kind.config_class(
        text_config=text.config.to_dict(),
        vision_config=tower | {"out_hidden_size": WIDTH, "num_position_embeddings": 25},
        vision_start_token_id=START,
        image_token_id=PAD,
        vision_end_token_id=END,
        attn_implementation="eager",
    )
    model = kind(config).eval()
    model.model.language_model, model.lm_head = text.model, text.lm_head
    torch.manual_seed(2)
    for name, weights in model.model.visual.named_parameters():
        if name.endswith("bias"):
            weights.copy_(draw(weights.shape, 0.25))
        elif weights.ndim == 1:
            weights.add_(draw(weights.shape, 0.125))
        else:
            weights.copy_(draw(weights.shape, 1 if "pos_embed" in name else weights[0].numel() ** -0.5))
    return model


def paint(picture: Image.Image, times: int) -> Image.Image:
    """Rectangles of a few colours, which a PNG file holds in little space."""
    picture = picture.copy()
    for _ in range(times):
        x, y = (int(torch.randint(-8, side, ())) for side in picture.size)
        width, height = torch.randint(3, 24, (2,)).tolist()
        picture.paste(tuple((torch.randint(4, (3,)) * 85).tolist()), (x, y, x + width, y + height))
    return picture


def forward(model: Any, tokens: list[int], pictures: list[Image.Image]) -> tuple[torch.Tensor, int]:
    """The logits, and how many choices of an expert or a block rounding could change."""
    ids = torch.tensor([tokens])
    inputs = PROCESSOR(images=pictures, return_tensors="pt") if pictures else {}
    with Margins() as margins:
        logits = model(ids, mm_token_type_ids=(ids == PAD).int(), use_cache=False, **inputs).logits
    return logits, sum(lead < LEAST_MARGIN for lead in margins.leads)


def add_text(model: Any, tokenizer: Any, tokens: list[int], pictures: list[Image.Image], count: int) -> str:
    """Letters that are a token each, with safe margins for them and for a picture's start after them."""
    text = ""
    refusals = 0
    while len(text) < count:
        longer = text + string.ascii_letters[int(torch.randint(52, ()))]
        ids = tokenizer.encode(longer, add_special_tokens=False)
        after = [START] if len(longer) == count and len(pictures) < len(PICTURES) else []
        if len(ids) == len(longer) and forward(model, tokens + ids + after, pictures)[1] == 0:
            text = longer
        elif (refusals := refusals + 1) % 20 == 0:
            text = text[:-1]
    tokens += tokenizer.encode(text, add_special_tokens=False)
    return text


def add_picture(model: Any, tokens: list[int], pictures: list[Image.Image], size: tuple[int, int]) -> Any:
    """Paints over a picture until all its margins are safe. Returns where its tokens are."""
    picture = paint(Image.new("RGB", size), 200)
    _, rows, columns = (PROCESSOR(images=[picture], return_tensors="pt").image_grid_thw[0] // 2).tolist()
    span = {"first": len(tokens) + 1, "rows": rows, "columns": columns}
    tokens += [START, *[PAD] * (rows * columns), END]
    fewest = forward(model, tokens, [*pictures, picture])[1]
    while fewest > 0:
        other = paint(picture, 1)
        if (unsafe := forward(model, tokens, [*pictures, other])[1]) <= fewest:
            picture, fewest = other, unsafe
    pictures.append(picture)
    return span


def write_prompt(model: Any, tokenizer: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokens: list[int] = []
    pictures: list[Image.Image] = []
    texts, images = [add_text(model, tokenizer, tokens, pictures, TEXT_TOKENS[0])], []
    for (name, size), count in zip(PICTURES.items(), TEXT_TOKENS[1:], strict=True):
        images.append({"file": name} | add_picture(model, tokens, pictures, size))
        pictures[-1].save(folder / name, optimize=True)
        texts.append(add_text(model, tokenizer, tokens, pictures, count))
    (folder / "prompt.json").write_text(
        json.dumps({"texts": texts, "images": images, "tokens": tokens}) + "\n"
    )
    forward(model, tokens, pictures)[0].numpy().tofile(folder / "logits.f32")


def write_tower(model: Any, family: Family, output: Path, outtype: str) -> None:
    converter = import_module("conversion.qwen3vl").Qwen3VLVisionModel
    usual = converter.set_gguf_parameters

    def with_least_pixels(self: Any) -> None:  # The converter leaves the limits out.
        usual(self)
        self.gguf_writer.add_uint32("clip.vision.image_min_pixels", LEAST_PIXELS)

    converter.set_gguf_parameters = with_least_pixels
    with tempfile.TemporaryDirectory() as checkpoint:
        model.save_pretrained(checkpoint)
        PROCESSOR.save_pretrained(checkpoint)
        convert(Path(checkpoint), family, output, "--mmproj", "--outtype", outtype)
    converter.set_gguf_parameters = usual


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wide", action="store_true")
    parser.add_argument("--outtype", default="f16")
    parser.add_argument("--only", nargs="+", choices=SEEING, default=SEEING)
    options = parser.parse_args()
    sys.path[:0] = [str(options.source), str(options.source / "gguf-py")]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in options.only:
        family = FAMILIES[name]
        model = with_tower(family, WIDE_TOWER if options.wide else TOWER)
        write_prompt(model, make_tokenizer(family), options.folder / name)
    write_tower(model, family, options.folder / "mmproj.gguf", options.outtype)


if __name__ == "__main__":
    main()
