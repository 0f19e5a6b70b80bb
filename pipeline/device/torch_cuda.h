#pragma once

#include <string>

namespace tessera {

// Loads LibTorch's CUDA operators from beside its CPU library, on the first call. Only exported
// modules need them, so no build links them. Returns why they cannot be had, or nothing.
//
// LibTorch finds out only once whether it has CUDA, so this comes before any other use of it.
const std::string& LoadTorchCuda();

}  // namespace tessera
