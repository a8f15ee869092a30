"""All use of Numba's and LLVM's private interfaces: the compiler pipeline, the kernel cache and intrinsics."""
