#include "serializer/checkpoint_reader.h"

#include <chrono>
#include <thread>

#include "proto/checkpoint.pb.h"
#include "serializer/checkpoint_values.h"
#include "serializer/manifest_outline.h"

namespace tessera {
namespace {

// Retention holds its lock for one rename, unless its process is frozen.
constexpr std::chrono::seconds kPinDeadline{5};
constexpr std::chrono::milliseconds kPinRetryAfter{2};

// Retention removes a checkpoint only under an exclusive lock on its manifest, and keeps the bases
// of all that stay. So one that is still there once it is pinned will stay whole.
std::unique_ptr<AdvisoryLock> Pin(const std::filesystem::path& checkpoint, FileSystem& files) {
  const std::string name(kManifestName);
  const auto deadline = std::chrono::steady_clock::now() + kPinDeadline;
  while (true) {
    RequireCheckpointFile(checkpoint, name, std::nullopt, files);
    std::unique_ptr<AdvisoryLock> pin;
    ReadCheckpointFile(checkpoint, name, std::nullopt, files, [&] {
      pin = files.TryLock(checkpoint / name, FileSystem::LockMode::kShared);
    });
    if (pin || std::chrono::steady_clock::now() > deadline) return pin;
    std::this_thread::sleep_for(kPinRetryAfter);
  }
}

}  // namespace

class CheckpointReader::Impl {
 public:
  Impl(const std::filesystem::path& checkpoint, FileSystem& files)
      : path(checkpoint),
        pin(Pin(checkpoint, files)),
        manifest(ReadManifest(checkpoint, files)),
        values(ReadChain(OutlineOf(manifest, checkpoint), files), files) {}

  const std::filesystem::path path;
  const std::unique_ptr<AdvisoryLock> pin;
  const v1::CheckpointManifest manifest;
  CheckpointValues values;
};

CheckpointReader::CheckpointReader(const std::filesystem::path& checkpoint, FileSystem& files)
    : impl_(std::make_unique<Impl>(checkpoint, files)) {}

CheckpointReader::~CheckpointReader() = default;

const std::filesystem::path& CheckpointReader::path() const {
  return impl_->path;
}

const v1::CheckpointManifest& CheckpointReader::manifest() const {
  return impl_->manifest;
}

const std::vector<StateTensor>& CheckpointReader::tensors() const {
  return impl_->values.index().tensors();
}

const StateTensor* CheckpointReader::Find(const std::string& name) const {
  return impl_->values.index().Find(name);
}

const StateTensor* CheckpointReader::FindIntegers(const std::string& name, int64_t most) const {
  const StateTensor* tensor = Find(name);
  if (tensor != nullptr && (!tensor->holds_integers || tensor->rows > most)) {
    ThrowDamage(path(), "tensor \"" + name + "\" is no list of at most " + std::to_string(most) +
                            " integers");
  }
  return tensor;
}

void CheckpointReader::Read(const std::string& tensor, const Rectangle& area,
                            std::optional<int32_t> replica, Dtype dtype,
                            std::span<std::byte> values) const {
  impl_->values.Read(tensor, area, replica, dtype, values);
}

void CheckpointReader::ReadIntegers(const std::string& tensor, int64_t first,
                                    std::span<int64_t> values) const {
  impl_->values.ReadIntegers(tensor, first, values);
}

std::vector<int64_t> CheckpointReader::RowsOf(const std::string& tensor, const Rectangle& area,
                                              int32_t replica) const {
  return impl_->values.RowsOf(tensor, area, replica);
}

void CheckpointReader::Verify() const {
  impl_->values.Verify();
}

}  // namespace tessera
