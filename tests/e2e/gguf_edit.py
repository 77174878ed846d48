"""Alters one GGUF file, to make the odd and the broken models that tests need."""

import io
import struct
from dataclasses import dataclass

SCALAR_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
U32, F32, BOOL, TEXT, ARRAY = 4, 6, 7, 8, 9
ALIGNMENT = 32


def pack_text(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


@dataclass
class Tensor:
    shape: list[int]
    type: int
    offset: int


class Gguf:
    def __init__(self, path):
        content = path.read_bytes()
        self._file = io.BytesIO(content)
        _, self.version, tensor_count, key_count = self._read("<4sIQQ")
        self.keys = {}  # the type and the value, as they are in the file
        for _ in range(key_count):
            name, start = self._read_text().decode(), self._file.tell()
            self._skip(*self._read("<I"))
            self.keys[name] = content[start : self._file.tell()]
        self.tensors = {}
        for _ in range(tensor_count):
            name = self._read_text().decode()
            shape = list(self._read(f"<{self._read('<I')[0]}Q"))
            self.tensors[name] = Tensor(shape, *self._read("<IQ"))
        end = self._file.tell()
        self.data = bytearray(content[end + -end % ALIGNMENT :])

    def _read(self, layout):
        return struct.unpack(layout, self._file.read(struct.calcsize(layout)))

    def _read_text(self):
        return self._file.read(*self._read("<Q"))

    def _skip(self, kind):
        if kind == TEXT:
            self._read_text()
        elif kind == ARRAY:
            kind, count = self._read("<IQ")
            for _ in range(count):
                self._skip(kind)
        else:
            self._file.read(SCALAR_BYTES[kind])

    def texts(self, name):
        self._file = io.BytesIO(self.keys[name])
        return [self._read_text().decode() for _ in range(self._read("<IIQ")[2])]

    def set(self, keys):
        for name, value in keys.items():
            if isinstance(value, str):
                self.keys[name] = struct.pack("<I", TEXT) + pack_text(value)
            elif isinstance(value, list):
                head = struct.pack("<IIQ", ARRAY, TEXT, len(value))
                self.keys[name] = head + b"".join(map(pack_text, value))
            elif isinstance(value, bool):
                self.keys[name] = struct.pack("<I?", BOOL, value)
            elif isinstance(value, float):
                self.keys[name] = struct.pack("<If", F32, value)
            else:
                self.keys[name] = struct.pack("<II", U32, value)
        return self

    def write(self, path):
        head = struct.pack("<4sIQQ", b"GGUF", self.version, len(self.tensors), len(self.keys))
        head += b"".join(pack_text(name) + value for name, value in self.keys.items())
        for name, tensor in self.tensors.items():
            rank = len(tensor.shape)
            head += pack_text(name) + struct.pack(
                f"<I{rank}QIQ", rank, *tensor.shape, tensor.type, tensor.offset
            )
        path.write_bytes(head + bytes(-len(head) % ALIGNMENT) + self.data)
        return path
