#include "serializer/file_system.h"

#include <system_error>

namespace tessera {

void MakeFolders(const std::filesystem::path& folder, FileSystem& files) {
  std::filesystem::path parent;
  for (const std::filesystem::path& name : files.Resolve(folder)) {
    const std::filesystem::path child = parent / name;
    if (!parent.empty() && !name.empty()) {
      if (files.Status(child, FileSystem::Links::kFollow).kind != PathStatus::Kind::kFolder) {
        files.MakeFolder(child);
      }
      // Also if it was there, since whoever made it may not have synced.
      try {
        files.SyncFolder(parent);
      } catch (const std::system_error& error) {
        if (error.code() != std::errc::permission_denied) throw;
      }
    }
    parent = child;
  }
}

void RemoveTree(const std::filesystem::path& path, FileSystem& files) {
  if (files.Status(path, FileSystem::Links::kRefuse).kind == PathStatus::Kind::kFolder) {
    for (const std::string& name : files.List(path))
      RemoveTree(path / name, files);
  }
  files.Remove(path);
}

}  // namespace tessera
