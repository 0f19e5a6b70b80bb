#include "serializer/export_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "proto/export.pb.h"
#include "serializer/export_manifest.h"
#include "serializer/export_reader.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void RefusePlace(const fs::path& folder, const std::string& cause) {
  throw std::invalid_argument(
      fmt::format("{}: {}, and only an export is ever replaced. Name a new or empty folder.",
                  folder.string(), cause));
}

std::vector<std::string> FilesListedIn(const fs::path& folder) {
  try {
    const v1::ExportManifest manifest = ReadExportManifest(folder);
    std::vector<std::string> names = {kExportManifestName};
    for (const v1::ExportedFile& file : manifest.files()) {
      names.push_back(file.name());
    }
    return names;
  } catch (const std::runtime_error&) {
    return {};
  }
}

// Returns the files of the export that is there, if any.
std::vector<std::string> CheckReplaceable(const fs::path& folder) {
  if (!fs::exists(folder)) return {};
  if (!fs::is_directory(folder)) RefusePlace(folder, "this is not a folder");
  const std::vector<std::string> listed = FilesListedIn(folder);
  std::vector<std::string> names = LocalFileSystem().List(folder);
  for (const std::string& name : names) {
    if (std::ranges::count(listed, name) > 0 && !fs::is_directory(folder / name)) continue;
    RefusePlace(folder, fmt::format("it holds {:?}, which is no part of a readable export", name));
  }
  return names;
}

bool IsMountPoint(const fs::path& folder) {
  struct statx status{};
  return statx(AT_FDCWD, folder.c_str(), 0, 0, &status) == 0 &&
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

// Found out before the download, not after it.
void CheckRenamable(const fs::path& folder) {
  const char* cause = nullptr;
  if (IsMountPoint(folder)) {
    cause = "it is a mount point";
  } else if (folder == fs::current_path()) {
    cause = "it is the working folder";
  } else if (access(folder.parent_path().c_str(), W_OK) != 0) {
    cause = "the folder above it cannot be written";
  }
  if (cause == nullptr) return;
  throw std::invalid_argument(fmt::format(
      "{}: an export is renamed into place, and {}. Name a new folder within it, or elsewhere.",
      folder.string(), cause));
}

fs::path PreparePlace(const fs::path& given) {
  fs::path folder = fs::weakly_canonical(fs::absolute(given));
  if (!folder.has_filename()) folder = folder.parent_path();
  CheckReplaceable(folder);
  MakeFolders(folder.parent_path());
  CheckRenamable(folder);
  return folder;
}

fs::path NewNameBeside(const fs::path& folder) {
  std::random_device random;
  return folder.parent_path() / fmt::format(".tessera-export-{:08x}{:08x}", random(), random());
}

}  // namespace

ExportFolderSink::ExportFolderSink(fs::path folder) : folder_(std::move(folder)) {
  RemoveTree(folder_);
  LocalFileSystem().MakeFolder(folder_);
}

ExportFolderSink::~ExportFolderSink() {
  std::error_code ignored;
  if (!is_kept_) fs::remove_all(folder_, ignored);
}

void ExportFolderSink::BeginFile(const std::string& name, int64_t /*bytes*/) {
  if (!IsExportFileName(name)) {
    throw std::runtime_error(fmt::format("an export cannot have a file named {:?}.", name));
  }
  file_ = LocalFileSystem().Create(folder_ / name);
}

void ExportFolderSink::EndFile(uint64_t /*checksum*/) {
  std::exchange(file_, nullptr)->Sync();
}

void ExportFolderSink::Keep() {
  LocalFileSystem().SyncFolder(folder_);
  is_kept_ = true;
}

ExportDestination::ExportDestination(const fs::path& folder)
    : folder_(PreparePlace(folder)), draft_(NewNameBeside(folder_)) {}

// The sink removes what has the draft's name in the end, which may be the former export.
void ExportDestination::Publish() {
  FileSystem& files = LocalFileSystem();
  const ExportReader checked(draft_.folder());
  const fs::path& draft = checked.folder();
  files.SyncFolder(draft);
  if (CheckReplaceable(folder_).empty()) {
    files.Rename(draft, folder_);
  } else if (!files.Exchange(draft, folder_)) {
    const fs::path former = NewNameBeside(folder_);
    files.Rename(folder_, former);
    files.Rename(draft, folder_);
    files.Rename(former, draft);
  }
  files.SyncFolder(folder_.parent_path());
}

}  // namespace tessera
