"""Call a C kernel through its generated check, on a padded layout with sizes known at run time.

The kernel multiplies a matrix, stored in blocks of four rows, by a vector. It needs `cc` on PATH
and DLPack's header. Any of these brings the header: `pip install apache-tvm-ffi`, torch, or
`apt install libdlpack-dev`.

python examples/c_kernel.py
"""

import ctypes
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import indexalg as ia

matrix = ia.Buffer(("n", "m")).transform_layout(lambda i, j: [i // 4, j, i % 4])
# The blocks have lost n, and nothing else has it, so the signature adds it as a scalar.
signature = ia.Signature(
    inputs={"a": matrix, "x": ia.Buffer(("m",))},
    outputs={"y": ia.Buffer(("n",)).transform_layout(lambda i: [i // 4, i % 4])},
)

SOURCE = """
#include "matvec_check.h"

static float *floats(const DLTensor *t) { return (float *)((char *)t->data + t->byte_offset); }

/* y = a @ x, leaving the padding of y as it is. */
int matvec(const DLTensor *a, const DLTensor *x, int64_t n, const DLTensor *y,
           char *message, size_t length) {
    int64_t sizes[2] = {0}; /* by name: m, n */
    const int wrong = matvec_check(a, x, n, y, sizes, message, length);
    if (wrong) return wrong;

    const int64_t m = sizes[0];
    for (int64_t i = 0; i < n; i++) {
        const int64_t block = i / 4, row = i % 4;
        float sum = 0;
        for (int64_t j = 0; j < m; j++)
            sum += floats(a)[A_INDEX] * floats(x)[j];
        floats(y)[i] = sum;
    }
    return 0;
}
""".replace("A_INDEX", str(*matrix.flatten_index(("block", "j", "row"))))


def dlpack_flags():
    """Where the compiler finds dlpack.h. No package is imported for it."""
    for package in ("tvm_ffi", "torch"):
        if spec := importlib.util.find_spec(package):
            return ["-I", Path(spec.origin).with_name("include")]
    probe = ["cc", "-E", "-x", "c", "-"]
    if subprocess.run(probe, input=b"#include <dlpack/dlpack.h>\n", capture_output=True).returncode:
        sys.exit("This example needs dlpack.h. To get it, run: pip install apache-tvm-ffi")
    return []


def compiled(folder):
    if not shutil.which("cc"):
        sys.exit("This example needs a C compiler on PATH, under the name cc.")
    source, library = Path(folder, "matvec.c"), Path(folder, "matvec.so")
    source.write_text(SOURCE)
    Path(folder, "matvec_check.h").write_text(ia.emit(signature, "c", "matvec"))
    command = ["cc", "-O2", "-shared", "-fPIC", *dlpack_flags(), source, "-o", library]
    subprocess.run(command, check=True)
    return ctypes.CDLL(str(library)).matvec


def tensor_in(capsule):
    """The `DLTensor` that starts a capsule's `DLManagedTensor`. It lives as long as the capsule."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_in = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.c_void_p(pointer_in(capsule, b"dltensor"))


def main():
    with tempfile.TemporaryDirectory() as folder:
        c_matvec = compiled(folder)

    def matvec(a, x, n, y):
        capsules = [array.__dlpack__() for array in (a, x, y)]
        a, x, y = map(tensor_in, capsules)
        message = ctypes.create_string_buffer(256)
        if c_matvec(a, x, ctypes.c_int64(n), y, message, ctypes.c_size_t(len(message))):
            raise ValueError(message.value.decode())

    print(f"the caller passes {', '.join(signature.parameters)}")
    rng = np.random.default_rng(0)
    for n, m in [(10, 7), (1, 3), (64, 33)]:
        a, x = rng.random((n, m), "float32"), rng.random(m, "float32")
        blocks = matrix.layout.pack(a, pad_value=np.nan)  # NaN shows if padding is ever read
        y = np.full((len(blocks), 4), -1, "float32")
        matvec(blocks, x, n, y)
        np.testing.assert_allclose(y.ravel()[:n], a @ x, rtol=1e-5)
        assert (y.ravel()[n:] == -1).all()
        print(f"{(n, m)} in blocks of shape {blocks.shape}: equal to numpy")

    for wrong in [(blocks, x, 65, y), (blocks, x.astype("float64"), n, y), (blocks, x[::-1], n, y)]:
        try:
            matvec(*wrong)
        except ValueError as error:
            print(f"refused in C: {error}")


if __name__ == "__main__":
    main()
