"""The header under NVRTC, which needs no GPU to compile."""

import ctypes
import importlib.util
from pathlib import Path

import pytest

import indexalg as ia
from tests.codegen.examples import odd_names
from tests.codegen.test_irregular_code import ON_A_BOX, WIDE

_KERNEL = """
extern "C" __global__ void kernel(long long *out) {
    %s
}
"""


@pytest.fixture
def nvrtc():
    pytest.importorskip("nvidia.cuda_nvrtc")
    (folder,) = importlib.util.find_spec("nvidia.cuda_nvrtc").submodule_search_locations
    return ctypes.CDLL(str(Path(folder, "lib", "libnvrtc.so.12")))


def compiled(nvrtc, source):
    """The status, which is 0 for success, and the warnings and errors."""
    program, length = ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, 0, None)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(length))
    log = ctypes.create_string_buffer(length.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return status, log.value.decode()


def test_headers_compile_without_a_warning(nvrtc):
    layouts = [ia.Layout(text, (9, 5)) for text in ON_A_BOX + WIDE]
    calls = [
        f"case{k}_forward(threadIdx.x, blockIdx.x, out + {3 * k});" for k in range(len(layouts))
    ]
    layouts += [case.layout for case in odd_names()]
    headers = [ia.emit(layout, "c", f"case{k}") for k, layout in enumerate(layouts)]
    for k, text in enumerate(["i * 2654435761 % n, i * p // n", "isqrt(i*i + i)"]):
        layout = ia.Layout(f"i -> {text}", ["n"])
        headers.append(ia.emit(layout, "c", f"wide{k}", functions=["forward"]))
        calls.append(f"wide{k}_forward(threadIdx.x, {'out[0], ' * len(layout.sizes)}out);")
    assert compiled(nvrtc, "".join(headers) + _KERNEL % " ".join(calls)) == (0, "")
