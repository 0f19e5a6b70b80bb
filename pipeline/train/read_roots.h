#pragma once

#include "proto/assignment.pb.h"
#include "serializer/allowed_roots.h"

namespace tessera {

// A worker checks each path again as it opens it, since links may have changed since the submit.
inline AllowedRoots RootsOf(const v1::Assignment& assignment) {
  return AllowedRoots({assignment.read_roots().begin(), assignment.read_roots().end()});
}

}  // namespace tessera
