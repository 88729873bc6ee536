"""Descriptions of memory, and calls that check a caller's arrays against them.

A `Buffer` flattens to the memory that a kernel addresses. A `Signature` plans once how to solve
its sizes from arrays of the shapes that callers know, and `packed_api` joins the two. The check of
a call is one program, which `check_program` makes and explains.
"""

from indexalg.buffers.buffer import Buffer
from indexalg.buffers.scalar import Scalar
from indexalg.buffers.signature import Signature, packed_api

__all__ = ["Buffer", "Scalar", "Signature", "packed_api"]
