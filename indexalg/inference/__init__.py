"""A formula from a packer: probe where each element goes, guess on a sample, and check them all."""

from indexalg.inference.probing import infer

__all__ = ["infer"]
