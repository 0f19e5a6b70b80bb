#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "pipeline/model/exported/traced_program.h"
#include "serializer/safetensors.h"

namespace tessera {

// A safetensors file of a module's initial weights, with its program among the metadata. It stays
// open, so the weights belong to that program even if the file is replaced. Throws ModuleError.
class ModuleFile {
 public:
  explicit ModuleFile(const std::string& path);

  // Not yet checked.
  const std::string& program_text() const;
  void RequireWeightsOf(const TracedProgram& program) const;
  // The flattened weight's values from `first` on.
  void Read(const std::string& weight, int64_t first, std::span<float> values) const;

 private:
  ReadOnlyFile file_;
  SafetensorsContents contents_;
};

}  // namespace tessera
