#pragma once

#include "tests/kernels/cuda/simt/simt.h"

inline void __pipeline_memcpy_async(void* target, const void* source, size_t bytes) {
  tessera::simt::StartCopy(target, source, bytes);
}

inline void __pipeline_commit() {
  tessera::simt::CommitCopies();
}

inline void __pipeline_wait_prior(size_t groups_left) {
  tessera::simt::AwaitCopies(groups_left);
}
