"""A 3 by 3 convolution in C over a padded NCHW4c layout, for any sizes. It needs `cc` on PATH.

The image gets a halo of one pixel, and its channels come in blocks of four. All of that padding
holds zeros, and so does that of the weights. So the loops over the window and the channels run in
full, with no guard. The packers and the loops over the result are generated.

python examples/convolution_in_c.py
"""

import ctypes
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import indexalg as ia

image = ia.Layout(
    "n, c, h, w -> n, c // 4, h + 1, w + 1, c % 4",
    ("N", "C", "H", "W"),
    transformed_shape=("N", "(C + 3) // 4", "H + 2", "W + 2", 4),
)
weights = ia.Layout("k, c, r, s -> k, c // 4, r, s, c % 4", ("K", "C", 3, 3))
result = ia.Layout("n, k, h, w -> n, k // 4, h, w, k % 4", ("N", "K", "H", "W"))

ONE_OUTPUT = """
float sum = 0;
for (int64_t block = 0; block < blocks; ++block)
    for (int r = 0; r < 3; ++r)
        for (int s = 0; s < 3; ++s)
            for (int lane = 0; lane < 4; ++lane)
                sum += x[n][block][h + r][w + s][lane] * f[k][block][r][s][lane];
y[n][k_outer][h][w][k_inner] = sum;
"""
LOOPS = ia.emit(
    result.loops(padding=True, split=True),
    "c",
    body=ONE_OUTPUT,
    pad="y[n][k_outer][h][w][k_inner] = 0; /* so that the next layer can rely on it too */",
)
SOURCE = f"""
#include <stdlib.h>
{ia.emit(image, "c", "image", functions=["pack"])}
{ia.emit(weights, "c", "weights", functions=["pack"])}
{ia.emit(result, "c", "result", functions=["unpack"])}

/* Gives 0, or 1 if there is no memory. */
int convolve(const float *images, const float *filters, float *out,
             int C, int H, int K, int N, int W) {{
    const int blocks = (C + 3) / 4;
    float (*x)[blocks][H + 2][W + 2][4] = malloc(N * sizeof *x);
    float (*f)[blocks][3][3][4] = malloc(K * sizeof *f);
    float (*y)[(K + 3) / 4][H][W][4] = malloc(N * sizeof *y);
    const int has_memory = x && f && y;
    if (has_memory) {{
        image_pack(images, (float *)x, 0, C, H, N, W);
        weights_pack(filters, (float *)f, 0, C, K);
        {LOOPS}
        result_unpack((float *)y, out, H, K, N, W);
    }}
    free(x), free(f), free(y);
    return !has_memory;
}}
"""


def by_numpy(images, filters):
    padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.einsum("nchwrs,kcrs->nkhw", windows, filters)


def main():
    if not shutil.which("cc"):
        sys.exit("This example needs a C compiler on PATH, under the name cc.")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "convolve.so")
        command = ["cc", "-xc", "-", "-O2", "-shared", "-fPIC", "-o", library]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        convolve = ctypes.CDLL(str(library)).convolve

    assert "if (" not in LOOPS
    print(result.loops(padding=True, split=True))
    rng = np.random.default_rng(0)
    for n, c, k, h, w in [(2, 6, 5, 7, 9), (1, 1, 1, 1, 1), (3, 8, 4, 5, 5)]:
        images, filters = rng.random((n, c, h, w), "float32"), rng.random((k, c, 3, 3), "float32")
        out = np.empty((n, k, h, w), "float32")
        if convolve(*[array.ctypes for array in (images, filters, out)], c, h, k, n, w):
            raise MemoryError
        np.testing.assert_allclose(out, by_numpy(images, filters), rtol=1e-5)
        print(f"{c} channels to {k} on {h} by {w}: equal to numpy")


if __name__ == "__main__":
    main()
