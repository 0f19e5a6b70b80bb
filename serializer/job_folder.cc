#include "serializer/job_folder.h"

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "serializer/checkpoint_retention.h"
#include "serializer/manifest_outline.h"

namespace tessera {
namespace {

using Kind = PathStatus::Kind;
using Path = std::filesystem::path;

constexpr std::string_view kCheckpoints = "checkpoints";
constexpr std::string_view kScratchPrefix = ".scratch-";
// Scratch folders are deleted, so no name of a user's may be taken for one.
constexpr std::string_view kScratchSuffix = ".tessera";
// In a scratch folder: another attempt's scratch folder; something that is to be deleted; and
// something that left its place for a moment, and goes back there if the attempt ends just then.
constexpr std::string_view kEndedPrefix = ".ended";
constexpr std::string_view kRetiredPrefix = ".retired-";
constexpr std::string_view kDisplacedPrefix = ".displaced-";

Kind KindOf(const Path& path, FileSystem& files) {
  return files.Status(path, FileSystem::Links::kRefuse).kind;
}

std::string Prefixed(std::string_view prefix, const Path& path) {
  return std::string(prefix) + path.filename().string();
}

void RequireOneName(const std::string& name) {
  if (!name.empty() && name != "." && name != ".." && name.find('/') == std::string::npos) return;
  throw std::invalid_argument("\"" + name + "\" cannot be the name of a file in a job's folder");
}

// Renames do not cross file systems, and a link could lead retention anywhere.
Path CheckpointsOf(const Path& job_folder, FileSystem& files) {
  Path folder = job_folder / kCheckpoints;
  const Kind kind = KindOf(folder, files);
  if (kind == Kind::kFolder || kind == Kind::kMissing) return folder;
  throw std::system_error(std::make_error_code(std::errc::not_a_directory),
                          folder.string() + " must be a folder itself, not a link or a file");
}

// The generation whose scratch folder has this name, if it is this job's.
std::optional<int64_t> GenerationOf(const std::string& name, const std::string& job_id) {
  int64_t generation = 0;
  std::from_chars(name.data() + name.rfind('-') + 1, name.data() + name.size(), generation);
  if (name != FolderLease::ScratchOf("", job_id, generation)) return std::nullopt;
  return generation;
}

// Whether the old folder holds nothing but earlier versions of its successor's files.
bool IsSuperseded(const Path& old, const Path& successor, FileSystem& files) {
  return KindOf(old, files) == Kind::kFolder &&
         std::ranges::all_of(files.List(old), [&](const std::string& name) {
           return KindOf(old / name, files) == Kind::kFile &&
                  KindOf(successor / name, files) == Kind::kFile;
         });
}

void WriteDurably(const Path& path, const std::string& text, FileSystem& files) {
  const std::unique_ptr<AppendOnlyFile> file = files.Create(path);
  file->Append(std::as_bytes(std::span(text)));
  file->Sync();
}

// What is left over only takes room, and the next lease tries again.
template <typename Action>
void TryToTidy(const Action& action) noexcept {
  try {
    action();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see above
  }
}

}  // namespace

std::vector<Path> ListCheckpoints(const Path& job_folder, FileSystem& files) {
  return CheckpointsIn(CheckpointsOf(job_folder, files), files);
}

std::vector<Path> CheckpointsAt(const Path& path, FileSystem& files) {
  if (KindOf(path / kManifestName, files) != Kind::kMissing) return {path};
  if (KindOf(path / kCheckpoints, files) != Kind::kMissing) return ListCheckpoints(path, files);
  // One that has lost its manifest is damaged, which its reader will say.
  const bool is_folder = files.Status(path, FileSystem::Links::kFollow).kind == Kind::kFolder;
  if (is_folder && StepOfCheckpointName((path / "").parent_path().filename().string())) {
    return {path};
  }
  return CheckpointsIn(path, files);
}

Path FolderLease::ScratchOf(const Path& job_folder, const std::string& job_id, int64_t generation) {
  const std::string name = std::string(kScratchPrefix) + job_id + "-" + std::to_string(generation) +
                           std::string(kScratchSuffix);
  RequireOneName(name);
  return job_folder / name;
}

Path FolderLease::DraftOf(const Path& scratch, int64_t step) {
  return scratch / CheckpointName(step);
}

FolderLease::FolderLease(const Path& job_folder, const std::string& job_id, int64_t generation,
                         FileSystem& files)
    : files_(files), job_folder_(job_folder), scratch_(ScratchOf(job_folder, job_id, generation)) {
  MakeFolders(job_folder_, files_);
  // Before the others are looked for, so that of two that start at once, one sees the other.
  if (KindOf(scratch_, files_) != Kind::kFolder) files_.Remove(scratch_);
  files_.MakeFolder(scratch_);
  try {
    EndOtherLeases(job_id, generation);
  } catch (...) {
    Release();
    throw;
  }
}

FolderLease::~FolderLease() {
  Release();
}

void FolderLease::EndOtherLeases(const std::string& job_id, int64_t generation) {
  std::vector<std::string> others = files_.List(job_folder_);
  std::erase_if(others, [&](const std::string& name) {
    return !name.starts_with(kScratchPrefix) || !name.ends_with(kScratchSuffix) ||
           name == scratch_.filename();
  });
  for (const std::string& name : others) {
    const int64_t other = GenerationOf(name, job_id).value_or(generation);
    if (other <= generation) continue;
    throw std::runtime_error("generation " + std::to_string(generation) + " of job " + job_id +
                             " may not write to " + job_folder_.string() + ", which generation " +
                             std::to_string(other) + " has taken over");
  }
  for (const std::string& name : others) {
    try {
      files_.Rename(job_folder_ / name, UnusedName(scratch_ / kEndedPrefix));
    } catch (const std::system_error&) {
      // Its owner may have ended it just now.
      if (KindOf(job_folder_ / name, files_) != Kind::kMissing) throw;
    }
  }
  files_.SyncFolder(job_folder_);
  Settle(scratch_);
  for (const std::string& name : files_.List(scratch_))
    Discard(scratch_ / name);
}

void FolderLease::Release() noexcept {
  TryToTidy([&] {
    Settle(scratch_);
    Discard(scratch_);
  });
}

void FolderLease::BeginDraft(int64_t step) {
  const Path draft = DraftOf(scratch_, step);
  Delete(draft);
  files_.MakeFolder(draft);
}

void FolderLease::DiscardDraft(int64_t step) noexcept {
  Discard(DraftOf(scratch_, step));
}

Path FolderLease::Commit(v1::CheckpointManifest& manifest,
                         const std::vector<StateTensor>& tensors) {
  CompleteManifest(manifest, tensors);
  const std::string text = ManifestText(manifest);
  const Path checkpoints = CheckpointsOf(job_folder_, files_);
  ManifestOutline outline = OutlineOf(manifest, {});
  const Path draft = DraftOf(scratch_, outline.step);
  Path checkpoint = checkpoints / CheckpointName(outline.step);

  WriteDurably(draft / kManifestName, text, files_);
  outline.checkpoint = draft;
  RequireParts(outline, files_);
  outline.checkpoint = checkpoint;
  const std::vector<ManifestOutline> chain = ReadChain(std::move(outline), files_);
  for (const ManifestOutline& base : std::span(chain).subspan(1))
    RequireParts(base, files_);

  files_.SyncFolder(draft);
  files_.MakeFolder(checkpoints);
  files_.SyncFolder(job_folder_);
  Replace(draft, checkpoint);
  last_committed_ = checkpoint;
  return checkpoint;
}

void FolderLease::Retain(int keep, const std::function<void()>& headway) {
  // Or else a checkpoint that was replaced could take the place again, once that is free.
  Settle(scratch_);
  const auto retire = [&](const Path& checkpoint) {
    // Its successor must be durably there, and its dependents durably gone.
    SyncNames();
    Retire(checkpoint);
  };
  RetireCheckpoints(ListCheckpoints(job_folder_, files_), keep, last_committed_, files_, retire);
  DeleteRetired(headway);
}

void FolderLease::SetAside(const Path& checkpoint) {
  const Path listed = CheckpointsOf(job_folder_, files_) / checkpoint.filename();
  if (KindOf(checkpoint, files_) == Kind::kMissing) return;
  if (!StepOfCheckpointName(listed.filename().string()) ||
      files_.Resolve(listed) != files_.Resolve(checkpoint)) {
    throw std::invalid_argument(checkpoint.string() + " is not a checkpoint of the job in " +
                                job_folder_.string());
  }
  const Path displaced = scratch_ / Prefixed(kDisplacedPrefix, listed);
  files_.Rename(listed, displaced);
  files_.Rename(displaced, UnusedName(listed.string() + ".damaged"));
  files_.SyncFolder(listed.parent_path());
}

bool FolderLease::LooksWhole(const Path& checkpoint) const {
  try {
    for (const ManifestOutline& outline : ReadChain(ReadOutline(checkpoint, files_), files_)) {
      RequireParts(outline, files_);
    }
    return true;
  } catch (const DamagedCheckpoint&) {
    return false;
  } catch (const NewerCheckpointFormat&) {
    return false;
  }
}

void FolderLease::Publish(const std::string& name) {
  RequireOneName(name);
  if (KindOf(scratch_ / name, files_) == Kind::kFolder) files_.SyncFolder(scratch_ / name);
  Replace(scratch_ / name, job_folder_ / name);
}

void FolderLease::Replace(const Path& source, const Path& target) {
  const Kind old = KindOf(target, files_);
  if (old == Kind::kMissing || (old != Kind::kFolder && KindOf(source, files_) != Kind::kFolder)) {
    files_.Rename(source, target);
    files_.SyncFolder(target.parent_path());
    return;
  }
  Settle(scratch_);
  // Either way the old one ends up under this name, where no lease deletes it unseen.
  const Path displaced = scratch_ / Prefixed(kDisplacedPrefix, target);
  try {
    files_.Rename(source, displaced);
    if (!files_.Exchange(displaced, target)) {
      files_.Rename(displaced, source);
      files_.Rename(target, displaced);
      files_.Rename(source, target);
    }
  } catch (const std::system_error&) {
    TryToTidy([&] { Settle(scratch_); });
    throw;
  }
  files_.SyncFolder(target.parent_path());
  TryToTidy([&] {
    Settle(scratch_);
    DeleteRetired();
  });
}

void FolderLease::Settle(const Path& folder) {
  for (const std::string& name : files_.List(folder)) {
    const Path path = folder / name;
    if (name.starts_with(kEndedPrefix) && KindOf(path, files_) == Kind::kFolder) Settle(path);
    if (!name.starts_with(kDisplacedPrefix)) continue;
    const std::string own_name = name.substr(kDisplacedPrefix.size());
    const bool is_checkpoint = StepOfCheckpointName(own_name).has_value();
    const Path home = is_checkpoint ? CheckpointsOf(job_folder_, files_) : job_folder_;
    const Path place = home / own_name;
    if (KindOf(place, files_) == Kind::kMissing) {
      files_.Rename(path, place);
      files_.SyncFolder(home);
    } else if (is_checkpoint || IsSuperseded(path, place, files_)) {
      files_.SyncFolder(home);
      Retire(path);
    } else {
      files_.Rename(path, UnusedName(place.string() + ".previous"));
      files_.SyncFolder(home);
    }
  }
}

void FolderLease::Retire(const Path& path) {
  files_.Rename(path, UnusedName(scratch_ / Prefixed(kRetiredPrefix, path)));
}

void FolderLease::DeleteRetired(const std::function<void()>& headway) {
  for (const std::string& name : files_.List(scratch_)) {
    if (name.starts_with(kRetiredPrefix)) Delete(scratch_ / name, headway);
  }
}

void FolderLease::SyncNames() {
  files_.SyncFolder(job_folder_);
  for (const Path& folder : {job_folder_ / kCheckpoints, scratch_}) {
    if (KindOf(folder, files_) == Kind::kFolder) files_.SyncFolder(folder);
  }
}

void FolderLease::Delete(const Path& path, const std::function<void()>& headway) {
  const Kind kind = KindOf(path, files_);
  if (kind == Kind::kMissing) return;
  // What has left its place must not return there after a crash, with files missing.
  SyncNames();
  if (kind == Kind::kFolder) {
    for (const std::string& name : files_.List(path)) {
      RemoveTree(path / name, files_);
      headway();
    }
  }
  files_.Remove(path);
}

void FolderLease::Discard(const Path& path) noexcept {
  TryToTidy([&] { Delete(path); });
}

Path FolderLease::UnusedName(const Path& wanted) const {
  Path path = wanted;
  for (int number = 2; KindOf(path, files_) != Kind::kMissing; ++number) {
    path = wanted.string() + "-" + std::to_string(number);
  }
  return path;
}

}  // namespace tessera
