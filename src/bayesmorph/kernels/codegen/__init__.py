"""The only code that touches LLVM and Numba: vectors, circuits, the compiler's options and its cache."""
