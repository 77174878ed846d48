"""Pictures, and the parts that carry them in each dialect."""

import base64
import random
import struct
import zlib

from dialects import CHAT, MESSAGES
from harness import ROOT

MMPROJ = ROOT / "tests/data/images/mmproj.gguf"  # for the models that are written with --images
PICTURES = ROOT / "tests/data/pictures"


def png(width, height, seed=0, rows=None):
    """Grey noise. With `rows`, the pixels break off after so many."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    source = random.Random(seed)
    pixels = b"".join(b"\0" + source.randbytes(width) for _ in range(rows or height))
    head = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", head)
        + chunk(b"IDAT", zlib.compress(pixels))
        + chunk(b"IEND", b"")
    )


def in_base64(file):
    return base64.b64encode(file).decode()


def image(dialect, file, **fields):
    """It is always called a PNG. A string is taken for a URL."""
    url = file if isinstance(file, str) else "data:image/png;base64," + in_base64(file)
    if dialect is CHAT:
        return {"type": "image_url", "image_url": {"url": url} | fields}
    if dialect is not MESSAGES:
        return {"type": "input_image", "image_url": url} | fields
    if isinstance(file, str):
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": in_base64(file)}}


def content(dialect, *parts):
    """Of texts and files."""
    return [
        {"type": "text", "text": part} if isinstance(part, str) else image(dialect, part) for part in parts
    ]
