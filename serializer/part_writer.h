#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "serializer/file_system.h"
#include "serializer/pieces.h"

namespace tessera {

// A value is NaN or infinite. Writing again would not help.
class NotFinite : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Writes one rank's safetensors file of a checkpoint, in bounded memory. Failures of the file
// system are std::system_errors that name the path.
class PartWriter {
 public:
  PartWriter(const std::filesystem::path& path, std::vector<StateTensor> tensors,
             std::vector<Piece> pieces, FileSystem& files = LocalFileSystem());
  ~PartWriter();

  // Takes the pieces' bytes in order, cut between any two values. A piece is its row numbers, if it
  // is listed, and then the row-major values of each of its tensors. Row numbers are rising int64s
  // that count from the area's first row. Throws NotFinite, which names the tensor and the row.
  void Append(std::span<const std::byte> bytes);

  // Makes the file durable, and returns its serialized v1::CheckpointPart.
  std::string Finish();

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace tessera
