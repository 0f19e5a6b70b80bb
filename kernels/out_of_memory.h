#pragma once

#include <stdexcept>

namespace tessera {

// A device, or a library on it, found no memory. The message reads well after "rank 3 is ".
class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tessera
