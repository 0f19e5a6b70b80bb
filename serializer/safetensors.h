#pragma once

// The safetensors format: the length of a JSON header in 8 bytes, the header, and then the tensors'
// bytes, row-major and little-endian.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kernels/dtype.h"
#include "serializer/file.h"

namespace tessera {

struct TensorInfo {
  std::string name;
  std::vector<int64_t> shape;
  Dtype dtype = Dtype::kFp32;
};

struct StoredTensor {
  TensorInfo info;
  int64_t offset = 0;  // From the file's start.
};

// What a file begins with if these tensors follow, in this order and without gaps. Its length is a
// multiple of 8, so tensors are aligned as long as wider types come first.
std::string SafetensorsHeader(const std::vector<TensorInfo>& tensors,
                              const std::map<std::string, std::string>& metadata);

// Returns the tensors by name, all of which lie within the file. Throws std::runtime_error, naming
// the file, if it is damaged or holds a type other than F32, F16 and BF16.
std::map<std::string, StoredTensor> ReadSafetensorsHeader(const ReadOnlyFile& file);

// "[3, 4]", for messages.
std::string FormatShape(const std::vector<int64_t>& shape);

}  // namespace tessera
