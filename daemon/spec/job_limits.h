// Bounds on the size of a job, far above real use, which keep a hostile one cheap to refuse.
#pragma once

#include <cstddef>

namespace tessera {

// As a file, and as a message once its aliases and ranges are expanded.
inline constexpr size_t kMaxJobBytes = size_t{16} << 20;
// An alias counts as much as what it stands for.
inline constexpr int kMaxJobValues = 500'000;
inline constexpr int kMaxJobNesting = 32;
// Any one path or other text.
inline constexpr size_t kMaxJobTextBytes = 4096;
inline constexpr size_t kMaxColumnNameBytes = 1024;

}  // namespace tessera
