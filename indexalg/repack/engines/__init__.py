"""What runs the pieces of a plan: numpy, kernels compiled by LLVM, or torch."""
