#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <utility>

namespace tessera {

// A file of a checkpoint is missing, cut short or changed. what() names it and the fault.
class DamagedCheckpoint : public std::runtime_error {
 public:
  DamagedCheckpoint(std::filesystem::path checkpoint, const std::string& message)
      : std::runtime_error(message), checkpoint_(std::move(checkpoint)) {}

  // The one that has the file, which may be a base of the one that was read.
  const std::filesystem::path& checkpoint() const { return checkpoint_; }

 private:
  std::filesystem::path checkpoint_;
};

// A later release wrote the checkpoint. Nothing is wrong with it, so it must be left alone.
class NewerCheckpointFormat : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tessera
