#pragma once

#include <exception>

namespace tessera {

// Whether a rank's own error comes from a disk, a network or a GPU, so that another attempt may not
// meet it. Bad data, a loss that is not finite and a want of memory would only repeat.
bool IsTransient(const std::exception& error);

}  // namespace tessera
