"""Find the formula of compressed-tensors' 4-bit packer for every size, and undo it in C.

It needs torch, compressed-tensors, and `cc` on PATH.

python examples/infer_and_unpack.py
"""

import ctypes
import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import indexalg as ia

# The emitted function is `static inline`, so ctypes needs one that calls it.
SOURCE = """
#include "weights.h"

void unpack(const int32_t *words, int8_t *weights, int64_t N, int64_t K) {
    weights_unpack(words, weights, K, N); /* sizes go in order of name */
}
"""


def compiled(header):
    if not shutil.which("cc"):
        sys.exit("This example needs a C compiler on PATH, under the name cc.")
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "unpack.c"), Path(folder, "unpack.so")
        source.write_text(SOURCE)
        Path(folder, "weights.h").write_text(header)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        unpack = ctypes.CDLL(str(library)).unpack
    unpack.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    return unpack


def main():
    logging.disable(logging.WARNING)  # the import warns of GPU kernels that are not used here
    from compressed_tensors.compressors.pack_quantized import helpers

    def pack(weights):
        return helpers.pack_to_int32(weights, num_bits=4, packed_dim=0)

    layout = ia.infer(pack, ("N", "K"), dtype=torch.int8, bits=4, codes="offset")
    print(f"the formula is {layout.index_map}, in {layout.storage_shape} words")
    assert layout.is_injective
    print("no two weights share a cell, at any size")

    unpack = compiled(ia.emit(layout, "c", "weights", functions=["unpack"]))
    torch.manual_seed(0)
    for shape in [(1, 1), (13, 7), (1003, 577), (4096, 1024)]:
        words = pack(torch.randint(-8, 8, shape, dtype=torch.int8))
        weights = torch.empty(shape, dtype=torch.int8)
        unpack(words.data_ptr(), weights.data_ptr(), *shape)
        assert torch.equal(weights, helpers.unpack_from_int32(words, 4, shape, packed_dim=0))
        print(f"{shape} from {tuple(words.shape)} words: equal to compressed-tensors")


if __name__ == "__main__":
    main()
