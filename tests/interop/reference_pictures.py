"""Writes pictures of every kind that Strata reads, and what Pillow and transformers make of them.

    reference_pictures.py FOLDER

FOLDER/expected.json has the size and the CRC-32 of each file's RGB bytes, and the same for noise of many
sizes once it is fitted to a tower. It runs in the transformers environment of `make interop`.
tests/data/pictures holds its output.
"""

import json
import struct
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

WIDTH, HEIGHT = 19, 13
ORIENTATION = 0x0112
# Width and height. They grow, shrink, tie in rounding, keep an axis, take either first, or are extreme.
NOISE_SIZES = [
    (1, 1), (100, 100), (368, 336), (1920, 1080), (4000, 3000), (640, 333), (333, 640), (80, 2064), (3, 600),
    (2000, 10), (40, 7000), (90, 5000), (170, 30000), (30000, 170), (2050, 2070), (2100, 2100), (700, 2010),
    (325, 650), (324, 650),
]  # fmt: skip


def noise(width: int, height: int, channels: int = 3) -> Any:
    """As in tests/unit/image."""
    index = np.arange(width * height * channels, dtype=np.uint32)
    return ((index * index * np.uint32(2654435761)) >> 24).astype(np.uint8).reshape(height, width, channels)


def deep_png(values: Any, colour_type: int) -> bytes:
    """Pillow writes neither 16-bit colour nor Adam7."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = [
        b"\0" + row.astype(">u2").tobytes()
        for y, x, down, across in adam7
        for row in values[y::down, x::across]
    ]
    head = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 16, colour_type, 0, 0, 1)
    parts = [(b"IHDR", head), (b"IDAT", zlib.compress(b"".join(rows))), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts)


def write_pictures(folder: Path) -> None:
    rgba = Image.fromarray(noise(WIDTH, HEIGHT, 4))
    rgb, deep = rgba.convert("RGB"), noise(WIDTH, HEIGHT, 8).view(np.uint16)

    def turned(code: int, byte_order: str = ">") -> Any:
        exif = Image.Exif()
        exif.endian, exif[0x0100], exif[ORIENTATION] = byte_order, WIDTH, code
        return exif

    rgb.save(folder / "baseline.jpg")
    rgb.save(folder / "progressive.jpg", progressive=True, subsampling=0)
    rgb.convert("L").save(folder / "grey.jpg")
    Image.frombytes("CMYK", rgba.size, rgba.tobytes()).save(folder / "cmyk.jpg")
    rgb.save(folder / "turned.jpg", exif=turned(6))
    rgb.save(folder / "colour.png")
    rgba.save(folder / "transparent.png")
    rgba.convert("LA").save(folder / "grey-transparent.png")
    rgb.convert("1").save(folder / "one-bit.png")
    rgb.quantize(16).save(folder / "palette-transparent.png", transparency=bytes(range(0, 256, 20)))
    rgb.save(folder / "colour-key.png", transparency=rgb.getpixel((3, 2)))
    Image.fromarray(deep[:, :, 0]).save(folder / "grey-16-bit.png")
    (folder / "interlaced-16-bit.png").write_bytes(deep_png(deep, 6))
    for code in range(2, 9):
        rgb.crop((0, 0, 5, 3)).save(folder / f"turned-{code}.png", exif=turned(code, "<>"[code % 2]))
    rgb.save(folder / "lossy.webp")
    rgba.save(folder / "transparent.webp", lossless=True)
    rgb.save(folder / "turned.webp", exif=turned(8))
    rgb.save(folder / "animated.webp", save_all=True, append_images=[ImageOps.invert(rgb)])


def as_viewed(path: Path) -> Any:
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode == "I;16":  # Pillow would clip it to 255.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert(
        "RGB"
    )


def summary(picture: Any) -> dict[str, int]:
    return {"width": picture.width, "height": picture.height, "crc": zlib.crc32(picture.tobytes())}


def fitted(width: int, height: int) -> dict[str, Any]:
    new_height, new_width = smart_resize(height, width, 32, 64 * 32**2, 4096 * 32**2)
    picture = Image.fromarray(noise(width, height)).resize((new_width, new_height), Image.Resampling.BICUBIC)
    return {"from": [width, height]} | summary(picture)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    write_pictures(folder)
    files = [path for path in sorted(folder.iterdir()) if path.suffix != ".json"]
    cases = [{"file": path.name} | summary(as_viewed(path)) for path in files]
    cases += [fitted(*size) for size in NOISE_SIZES]
    (folder / "expected.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


if __name__ == "__main__":
    main()
