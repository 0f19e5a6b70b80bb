#include "serializer/checkpoint_retention.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

namespace tessera {
namespace {

using Kind = PathStatus::Kind;
using Links = FileSystem::Links;

struct Condition {
  enum class Manifest { kRead, kDamaged, kNewer };

  std::filesystem::path path;
  Manifest manifest = Manifest::kDamaged;
  std::string id;
  std::optional<ManifestOutline::Base> base;
  bool looks_whole = false;  // With its bases.
};

// By step, newest first.
using Conditions = std::map<int64_t, Condition, std::greater<>>;

Condition Examine(const std::filesystem::path& checkpoint, const Conditions& older,
                  FileSystem& files) {
  Condition condition = {checkpoint};
  try {
    const ManifestOutline outline = ReadOutline(checkpoint, files);
    condition = {checkpoint, Condition::Manifest::kRead, outline.id, outline.base};
    RequireParts(outline, files);
  } catch (const DamagedCheckpoint&) {
    return condition;
  } catch (const NewerCheckpointFormat&) {
    return {checkpoint, Condition::Manifest::kNewer};
  }
  if (condition.base) {
    const auto base = older.find(condition.base->step);
    condition.looks_whole =
        base != older.end() && base->second.looks_whole && base->second.id == condition.base->id;
  } else {
    condition.looks_whole = true;
  }
  return condition;
}

}  // namespace

std::optional<int64_t> StepOfCheckpointName(std::string_view name) {
  const size_t dash = name.find('-');
  if (dash == std::string_view::npos) return std::nullopt;
  int64_t step = -1;
  std::from_chars(name.data() + dash + 1, name.data() + name.size(), step);
  if (step < 0 || name != CheckpointName(step)) return std::nullopt;
  return step;
}

std::vector<std::filesystem::path> CheckpointsIn(const std::filesystem::path& folder,
                                                 FileSystem& files) {
  std::set<int64_t, std::greater<>> steps;
  for (const std::string& name : files.List(folder)) {
    const std::optional<int64_t> step = StepOfCheckpointName(name);
    if (step && files.Status(folder / name, Links::kRefuse).kind == Kind::kFolder) {
      steps.insert(*step);
    }
  }
  std::vector<std::filesystem::path> checkpoints;
  checkpoints.reserve(steps.size());
  for (const int64_t step : steps)
    checkpoints.push_back(folder / CheckpointName(step));
  return checkpoints;
}

void RequireParts(const ManifestOutline& outline, FileSystem& files) {
  for (const PartOutline& part : outline.parts) {
    RequireCheckpointFile(outline.checkpoint, part.file, part.bytes, files);
  }
}

void RetireCheckpoints(const std::vector<std::filesystem::path>& checkpoints, int keep,
                       const std::filesystem::path& spared, FileSystem& files,
                       const std::function<void(const std::filesystem::path&)>& remove) {
  keep = std::max(keep, 1);
  if (std::ssize(checkpoints) <= keep) return;
  Conditions conditions;
  for (size_t index = checkpoints.size(); index-- > 0;) {
    const std::filesystem::path& path = checkpoints[index];
    conditions.emplace(*StepOfCheckpointName(path.filename().string()),
                       Examine(path, conditions, files));
  }

  int kept = 0;
  // All of a chain is lost with one flipped bit in its full checkpoint.
  int fulls_wanted = std::min(keep, 2);
  std::set<int64_t> needed;
  for (const auto& [step, condition] : conditions) {
    // There is no telling which bases it needs.
    if (condition.manifest == Condition::Manifest::kNewer) return;
    const bool is_wanted_full = condition.looks_whole && !condition.base && fulls_wanted > 0;
    if (kept >= keep && !is_wanted_full && !needed.contains(step) && condition.path != spared) {
      const std::filesystem::path manifest = condition.path / kManifestName;
      const bool is_lockable = files.Status(manifest, Links::kRefuse).kind == Kind::kFile;
      const auto lock =
          is_lockable ? files.TryLock(manifest, FileSystem::LockMode::kExclusive) : nullptr;
      if (lock || !is_lockable) {
        remove(condition.path);
        continue;
      }
      // Its reader knows the bases, and the manifest no longer does.
      if (condition.manifest == Condition::Manifest::kDamaged) return;
    }
    if (condition.looks_whole) ++kept;
    if (is_wanted_full) --fulls_wanted;
    if (condition.base) needed.insert(condition.base->step);
  }
}

}  // namespace tessera
