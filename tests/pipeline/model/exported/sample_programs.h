#pragma once

// Programs written by hand. In their text `%2` is value 2, `B` the batch size, `3B` thrice that,
// and a single quote a double one.

#include <string>
#include <vector>

namespace tessera {

struct SampleCall {
  std::string name;  // Without `aten.`.
  std::string arguments;
  std::string shape;
};

// %0 is the dense features [B, 4], %1 `user` [B, 4], %2 `seen` [B, 3, 4], %3 its lengths, %4 the
// trained `weight` [4, 4], %5 the buffer `mean` [4], and %6 a constant [2]. Results start at %7.
struct SampleProgram {
  std::vector<SampleCall> training;
  std::vector<SampleCall> scoring;
  std::string updates;                  // In training.
  std::vector<std::string> head_names;  // Each output is the lengths. Default: one.

  std::string Text() const;
  // With all weights 0.5.
  std::string FileBytes() const;
};

}  // namespace tessera
