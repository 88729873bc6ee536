"""What runs the pieces of a plan on the host: numpy, or kernels compiled by LLVM."""
