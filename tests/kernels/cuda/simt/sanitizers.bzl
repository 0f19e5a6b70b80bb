"""Compiler flags for code that runs as the threads of an emulated grid."""

SANITIZERS = "-fsanitize=address,alignment,shift,signed-integer-overflow,integer-divide-by-zero"

EMULATED_COPTS = [
    SANITIZERS,
    "-fno-sanitize-recover=all",
    "-O1",
    "-g1",
    # Kernels read arrays of floats as packs, and ask nvcc to unroll loops.
    "-fno-strict-aliasing",
    "-Wno-unknown-pragmas",
]
