"""The only code that touches LLVM and Numba's private parts."""
