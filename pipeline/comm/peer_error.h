#pragma once

#include <stdexcept>

namespace tessera {

// Another rank failed, left or did not answer. That rank's own error, or its death, is the better
// explanation of what went wrong.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tessera
