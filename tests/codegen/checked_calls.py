"""Give calls to generated checks, under the address and undefined-behaviour sanitizers."""

import importlib.util
import subprocess
from pathlib import Path
from typing import NamedTuple

import indexalg as ia
from indexalg.buffers.geometry import spec_of
from tests.codegen.compiled import WARNINGS

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
FIELDS = [None, "type", "value", "ndim", "dtype", "shape"]
FIELDS += ["strides", "offset", "alignment", "device"]
FLOAT32 = (2, 32, 1)
UNTOUCHED = -77  # in `sizes` before the call


def dlpack_include():
    """The real `dlpack/dlpack.h`, as apache-tvm-ffi ships it."""
    return Path(importlib.util.find_spec("tvm_ffi").origin).with_name("include")


class Tensor(NamedTuple):
    """A `DLTensor`. No check reads its memory, so `data` is any number."""

    shape: tuple | None
    strides: tuple | None = None
    dtype: tuple = FLOAT32
    byte_offset: int = 0
    data: int = 4096
    device: tuple = (1, 0)
    ndim: int | None = None


class Call(NamedTuple):
    signature: ia.Signature
    arguments: list  # tensors, numbers, or `None` for a null tensor
    length: int = 600  # of the message; if negative, the message is null and has minus that length
    wants_sizes: bool = True


class Outcome(NamedTuple):
    field: str | None
    sizes: dict
    message: str


# Each array is allocated at its exact size, so that the sanitizer sees any access past it.
_DRIVER = r"""
#include <stdlib.h>
static void *blocks[256];
static int block_count;
static void *allocate(size_t bytes) { return blocks[block_count++] = malloc(bytes); }
static const char *word(void) {
    static char text[64];
    return scanf("%63s", text) == 1 ? text : "-1";
}
static inline int64_t read_int64_t(void) { return strtoll(word(), NULL, 10); }
static inline uint64_t read_uint64_t(void) { return strtoull(word(), NULL, 10); }
static inline double read_double(void) { return strtod(word(), NULL); }
static inline ia_complex read_ia_complex(void) {
    ia_complex number;
    number.real = read_double();
    number.imag = read_double();
    return number;
}
static inline int64_t *read_list(void) {
    const int64_t count = read_int64_t();
    int64_t *list = count < 0 ? NULL : (int64_t *)allocate(8 * (size_t)count);
    for (int64_t k = 0; k < count; ++k) list[k] = read_int64_t();
    return list;
}
typedef const DLTensor *tensor;
static inline tensor read_tensor(void) {
    if (!read_int64_t()) return NULL;
    DLTensor *t = (DLTensor *)allocate(sizeof *t);
    t->shape = read_list();
    t->strides = read_list();
    t->dtype.code = (uint8_t)read_int64_t();
    t->dtype.bits = (uint8_t)read_int64_t();
    t->dtype.lanes = (uint16_t)read_int64_t();
    t->byte_offset = read_uint64_t();
    t->data = (void *)(uintptr_t)read_uint64_t();
    t->device.device_type = (DLDeviceType)read_int64_t();
    t->device.device_id = (int32_t)read_int64_t();
    t->ndim = (int32_t)read_int64_t();
    return t;
}
int main(void) {
    for (int64_t which; (which = read_int64_t()) >= 0;) {
        const int64_t room = read_int64_t(), count = read_int64_t();
        const size_t length = (size_t)llabs(room);
        char *message = room < 0 ? NULL : (char *)allocate(length);
        int64_t *sizes = count < 0 ? NULL : (int64_t *)allocate(8 * (size_t)count);
        int status = -1;
        for (int64_t k = 0; k < count; ++k) sizes[k] = UNTOUCHED;
        CALLS
        printf("%d", status);
        for (int64_t k = 0; k < count; ++k) printf(" %lld", (long long)sizes[k]);
        printf("|%s\n", room > 0 ? message : "");
        while (block_count) free(blocks[--block_count]);
    }
    return 0;
}
""".replace("UNTOUCHED", str(UNTOUCHED))


def _c_type(parameter):
    dtype = getattr(parameter, "dtype", None)
    if dtype is None:
        return "tensor"
    if dtype.startswith("complex"):
        return "ia_complex"
    return "double" if "float" in dtype else "uint64_t" if dtype == "uint64" else "int64_t"


def _calling(number, signature):
    types = map(_c_type, spec_of(signature).plan.parameters.values())
    reads = [f"{kind} a{k} = read_{kind}();" for k, kind in enumerate(types)]
    passed = "".join(f"a{k}, " for k in range(len(reads)))
    call = f"status = case{number}_check({passed}sizes, message, length);"
    return f"if (which == {number}) {{ {' '.join(reads)} {call} }}"


def _numbers(argument):
    if argument is None:
        return [0]
    if isinstance(argument, complex):
        return [argument.real, argument.imag]
    if not isinstance(argument, Tensor):
        return [argument + 0]
    shape, strides, dtype, byte_offset, data, device, ndim = argument
    lists = [x for each in (shape, strides) for x in ([-1] if each is None else [len(each), *each])]
    return [1, *lists, *dtype, byte_offset, data, *device, len(shape) if ndim is None else ndim]


def run_checks(calls, folder):
    """The outcome of each call, from one program that holds all of their checks."""
    numbers = {each: k for k, each in enumerate(dict.fromkeys(call.signature for call in calls))}
    headers = "".join(ia.emit(each, "c", f"case{k}") for each, k in numbers.items())
    driver = _DRIVER.replace("CALLS", "\n".join(_calling(k, each) for each, k in numbers.items()))
    source, program = folder / "checks.c", folder / "checks"
    source.write_text(headers + driver, encoding="ascii")
    flags = [*WARNINGS, *SANITIZERS, "-I", dlpack_include()]
    subprocess.run(["gcc", "-std=c99", *flags, source, "-o", program], check=True)

    names = [sorted(spec_of(call.signature).plan.sizes) for call in calls]
    words = []
    for call, sizes in zip(calls, names):
        words += [numbers[call.signature], call.length, len(sizes) if call.wants_sizes else -1]
        words += [x for argument in call.arguments for x in _numbers(argument)]
    text = subprocess.check_output([program], input=" ".join(map(str, words)), encoding="utf-8")
    outcomes = []
    for line, sizes in zip(text.splitlines(), names, strict=True):
        head, _, message = line.partition("|")
        status, *values = map(int, head.split())
        outcomes.append(Outcome(FIELDS[status], dict(zip(sizes, values)), message))
    return outcomes
