#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "serializer/checkpoint_errors.h"
#include "serializer/file_system.h"
#include "serializer/pieces.h"

namespace tessera {

namespace v1 {
class CheckpointManifest;
}  // namespace v1

// Reads any rectangle of a checkpoint, whatever pieces it was saved in, and checks every byte that
// it reads. While it lives, retention leaves the checkpoint and its bases alone. Thread-safe.
//
// Throws DamagedCheckpoint; NewerCheckpointFormat; and std::system_error where the file system
// fails, which says nothing about the checkpoint. A tensor, area or replica that the manifest does
// not have is a std::invalid_argument.
class CheckpointReader {
 public:
  // Reads the manifests, and no part.
  explicit CheckpointReader(const std::filesystem::path& checkpoint,
                            FileSystem& files = LocalFileSystem());
  ~CheckpointReader();

  const std::filesystem::path& path() const;
  const v1::CheckpointManifest& manifest() const;
  const std::vector<StateTensor>& tensors() const;
  // Null if there is none.
  const StateTensor* Find(const std::string& name) const;
  // The same, but that it is damage if the tensor is no list of at most so many integers.
  const StateTensor* FindIntegers(const std::string& name, int64_t most) const;

  // Fills `values`, row-major, as `replica` had them, or without one with the replicas' average.
  // They are rounded to nearest if `dtype` is not the tensor's. Values for each row are averaged by
  // width over the pieces that the area's columns cross. It needs little memory beside `values`.
  void Read(const std::string& tensor, const Rectangle& area, std::optional<int32_t> replica,
            Dtype dtype, std::span<std::byte> values) const;

  // Fills `values` from a list of integers, from its entry `first` on.
  void ReadIntegers(const std::string& tensor, int64_t first, std::span<int64_t> values) const;

  // The rows, rising and counted from the area's first, that `replica`'s own pieces have in it.
  std::vector<int64_t> RowsOf(const std::string& tensor, const Rectangle& area,
                              int32_t replica) const;

  // Checks every byte of the checkpoint and its bases.
  void Verify() const;

 private:
  class Impl;

  std::unique_ptr<Impl> impl_;
};

}  // namespace tessera
