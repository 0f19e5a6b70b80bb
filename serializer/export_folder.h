#pragma once

// How an export gets onto a disk. Failures of the file system are std::system_errors.

#include <filesystem>
#include <memory>

#include "serializer/export_files.h"
#include "serializer/file_system.h"

namespace tessera {

// Writes the files into a folder of its own making. Without Keep, nothing is left.
class ExportFolderSink final : public ExportSink {
 public:
  // Replaces whatever is at `folder`. Its parent must exist.
  explicit ExportFolderSink(std::filesystem::path folder);
  ExportFolderSink(const ExportFolderSink&) = delete;
  ~ExportFolderSink() override;

  const std::filesystem::path& folder() const { return folder_; }

  // Throws std::runtime_error unless the name is a plain one.
  void BeginFile(const std::string& name, int64_t bytes) override;
  void Append(std::span<const std::byte> bytes) override { file_->Append(bytes); }
  void EndFile(uint64_t checksum) override;

  // Makes the folder's contents durable.
  void Keep();

 private:
  std::filesystem::path folder_;
  std::unique_ptr<AppendOnlyFile> file_;
  bool is_kept_ = false;
};

// A place that a user has named for an export, which appears there whole or not at all. It may be
// free, an empty folder, or an export with nothing beside its own files. For anything else, the
// constructor and Publish throw std::invalid_argument.
class ExportDestination {
 public:
  explicit ExportDestination(const std::filesystem::path& folder);

  // Writes beside the place.
  ExportSink& sink() { return draft_; }

  // Checks that what the sink took is an export, and puts it in the place, durably.
  void Publish();

 private:
  std::filesystem::path folder_;
  ExportFolderSink draft_;
};

}  // namespace tessera
