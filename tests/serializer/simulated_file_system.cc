#include "tests/serializer/simulated_file_system.h"

#include <algorithm>
#include <set>
#include <system_error>
#include <utility>

namespace tessera {
namespace {

[[noreturn]] void Fail(std::errc error, const std::filesystem::path& path) {
  throw std::system_error(std::make_error_code(error), path.string());
}

template <typename Entries, typename Value>
void SetEntry(Entries& entries, const std::string& name, const Value& value) {
  if (value) {
    entries[name] = value;
  } else {
    entries.erase(name);
  }
}

}  // namespace

struct SimulatedFileSystem::Node {
  bool is_folder = false;
  std::map<std::string, NodePointer> entries;
  std::map<std::string, NodePointer> synced_entries;
  std::string data;
  size_t synced_bytes = 0;
  int locks = 0;  // Negative for an exclusive one.
};

class SimulatedFileSystem::Reader final : public RandomAccessFile {
 public:
  Reader(SimulatedFileSystem& files, Path path, NodePointer node)
      : files_(files), path_(std::move(path)), node_(std::move(node)), size_(node_->data.size()) {
    ++files_.open_readers;
  }
  ~Reader() override { --files_.open_readers; }

  int64_t size() const override { return size_; }

  void Read(int64_t offset, std::span<std::byte> bytes) const override {
    const auto lock = files_.Begin("read", path_);
    if (offset + bytes.size() > node_->data.size()) Fail(std::errc::no_message_available, path_);
    std::ranges::copy(std::as_bytes(std::span(node_->data)).subspan(offset, bytes.size()),
                      bytes.begin());
    files_.bytes_read += std::ssize(bytes);
  }

 private:
  SimulatedFileSystem& files_;
  Path path_;
  NodePointer node_;
  int64_t size_;
};

class SimulatedFileSystem::Writer final : public AppendOnlyFile {
 public:
  Writer(SimulatedFileSystem& files, Path path, NodePointer node)
      : files_(files), path_(std::move(path)), node_(std::move(node)) {}

  void Append(std::span<const std::byte> bytes) override {
    const auto lock = files_.Begin("write", path_);
    node_->data.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  void Sync() override {
    const auto lock = files_.Begin("sync", path_);
    if (files_.drops_sync && files_.drops_sync(path_)) return;
    node_->synced_bytes = node_->data.size();
  }

 private:
  SimulatedFileSystem& files_;
  Path path_;
  NodePointer node_;
};

class SimulatedFileSystem::Lock final : public AdvisoryLock {
 public:
  Lock(std::mutex& mutex, NodePointer node, int count)
      : mutex_(mutex), node_(std::move(node)), count_(count) {
    node_->locks += count_;
  }
  ~Lock() override {
    const std::lock_guard lock(mutex_);
    node_->locks -= count_;
  }

 private:
  std::mutex& mutex_;
  NodePointer node_;
  int count_;
};

SimulatedFileSystem::SimulatedFileSystem() : root_(std::make_shared<Node>(Node{true})) {}

std::unique_ptr<SimulatedFileSystem> SimulatedFileSystem::AfterCrash(double names_last,
                                                                     uint32_t seed) {
  const std::lock_guard lock(mutex_);
  std::mt19937 random(seed);
  const std::vector<bool> picked =
      Pick([&](const Change&) { return std::bernoulli_distribution(names_last)(random); });
  Change lasting;
  for (size_t index = 0; index < unsynced_.size(); ++index) {
    if (!picked[index]) continue;
    for (const auto& [slot, node] : unsynced_[index])
      lasting[slot] = node;
  }
  std::optional<std::mt19937> tears;
  if (seed != 0) tears = random;
  auto after = std::make_unique<SimulatedFileSystem>();
  after->root_ = Survivor(root_, lasting, tears);
  after->can_exchange = can_exchange;
  return after;
}

SimulatedFileSystem::NodePointer SimulatedFileSystem::Survivor(
    const NodePointer& node, const Change& lasting, std::optional<std::mt19937>& random) {
  auto copy = std::make_shared<Node>(Node{node->is_folder});
  const size_t torn = random ? (*random)() % (node->data.size() - node->synced_bytes + 1) : 0;
  copy->data = node->data.substr(0, node->synced_bytes + torn);
  copy->synced_bytes = copy->data.size();
  copy->entries = node->synced_entries;
  for (const auto& [slot, child] : lasting) {
    if (slot.first == node) SetEntry(copy->entries, slot.second, child);
  }
  for (auto& [name, child] : copy->entries)
    child = Survivor(child, lasting, random);
  copy->synced_entries = copy->entries;
  return copy;
}

std::unique_ptr<RandomAccessFile> SimulatedFileSystem::Open(const Path& path, Links, Caching) {
  const auto lock = Begin("open", path);
  return std::make_unique<Reader>(*this, path, Existing(path));
}

std::unique_ptr<AppendOnlyFile> SimulatedFileSystem::Create(const Path& path) {
  const auto lock = Begin("create", path);
  NodePointer node = Find(path);
  if (!node) {
    node = std::make_shared<Node>();
    Apply({{SlotOf(path), node}});
  }
  node->data.clear();
  node->synced_bytes = 0;
  return std::make_unique<Writer>(*this, path, node);
}

void SimulatedFileSystem::MakeFolder(const Path& path) {
  const auto lock = Begin("make folder", path);
  if (!Find(path)) Apply({{SlotOf(path), std::make_shared<Node>(Node{true})}});
}

PathStatus SimulatedFileSystem::Status(const Path& path, Links) {
  const auto lock = Begin("status", path);
  const NodePointer node = Find(path);
  if (!node) return {};
  if (node->is_folder) return {PathStatus::Kind::kFolder};
  return {PathStatus::Kind::kFile, std::ssize(node->data)};
}

std::vector<std::string> SimulatedFileSystem::List(const Path& folder) {
  const auto lock = Begin("list", folder);
  std::vector<std::string> names;
  if (const NodePointer node = Find(folder)) {
    for (const auto& [name, child] : node->entries)
      names.push_back(name);
  }
  return names;
}

std::filesystem::path SimulatedFileSystem::Resolve(const Path& path) {
  return path.lexically_normal();
}

void SimulatedFileSystem::Rename(const Path& from, const Path& to) {
  const auto lock = Begin("rename", from);
  const NodePointer node = Existing(from);
  if (const NodePointer old = Find(to)) {
    if (!old->entries.empty()) Fail(std::errc::directory_not_empty, to);
    if (old->is_folder != node->is_folder) Fail(std::errc::not_a_directory, to);
  }
  Apply({{SlotOf(from), nullptr}, {SlotOf(to), node}});
}

bool SimulatedFileSystem::Exchange(const Path& one, const Path& other) {
  const auto lock = Begin("exchange", one);
  if (can_exchange) Apply({{SlotOf(one), Existing(other)}, {SlotOf(other), Existing(one)}});
  return can_exchange;
}

void SimulatedFileSystem::Remove(const Path& path) {
  const auto lock = Begin("remove", path);
  const NodePointer node = Find(path);
  if (!node) return;
  if (!node->entries.empty()) Fail(std::errc::directory_not_empty, path);
  Apply({{SlotOf(path), nullptr}});
}

void SimulatedFileSystem::SyncFolder(const Path& folder) {
  const auto lock = Begin("sync folder", folder);
  const NodePointer node = Existing(folder);
  if (drops_sync && drops_sync(folder)) return;
  const std::vector<bool> picked = Pick([&](const Change& change) {
    return std::ranges::any_of(change, [&](const auto& step) { return step.first.first == node; });
  });
  std::vector<Change> changes = std::exchange(unsynced_, {});
  for (size_t index = 0; index < changes.size(); ++index) {
    if (!picked[index]) {
      unsynced_.push_back(std::move(changes[index]));
      continue;
    }
    for (const auto& [slot, child] : changes[index]) {
      SetEntry(slot.first->synced_entries, slot.second, child);
    }
  }
}

std::unique_ptr<AdvisoryLock> SimulatedFileSystem::TryLock(const Path& path, LockMode mode) {
  const auto lock = Begin("lock", path);
  const NodePointer node = Existing(path);
  const bool is_shared = mode == LockMode::kShared;
  if (is_shared ? node->locks < 0 : node->locks != 0) return nullptr;
  return std::make_unique<Lock>(mutex_, node, is_shared ? 1 : -1);
}

std::unique_lock<std::mutex> SimulatedFileSystem::Begin(std::string_view operation,
                                                        const Path& path) {
  if (before) before(operation, path);
  return std::unique_lock(mutex_);
}

SimulatedFileSystem::NodePointer SimulatedFileSystem::Find(const Path& path) const {
  NodePointer node = root_;
  for (const Path& name : path) {
    if (name.empty() || name.native() == "/") continue;
    const auto entry = node->entries.find(name.native());
    if (entry == node->entries.end()) return nullptr;
    node = entry->second;
  }
  return node;
}

SimulatedFileSystem::NodePointer SimulatedFileSystem::Existing(const Path& path) const {
  NodePointer node = Find(path);
  if (!node) Fail(std::errc::no_such_file_or_directory, path);
  return node;
}

SimulatedFileSystem::Slot SimulatedFileSystem::SlotOf(const Path& path) const {
  return {Existing(path.parent_path()), path.filename()};
}

void SimulatedFileSystem::Apply(Change change) {
  for (const auto& [slot, node] : change)
    SetEntry(slot.first->entries, slot.second, node);
  unsynced_.push_back(std::move(change));
}

std::vector<bool> SimulatedFileSystem::Pick(const std::function<bool(const Change&)>& lasts) const {
  std::vector<bool> picked(unsynced_.size());
  std::set<Slot> slots;
  for (size_t index = unsynced_.size(); index-- > 0;) {
    const Change& change = unsynced_[index];
    const bool is_built_on =
        std::ranges::any_of(change, [&](const auto& step) { return slots.contains(step.first); });
    if (!is_built_on && !lasts(change)) continue;
    picked[index] = true;
    for (const auto& [slot, node] : change)
      slots.insert(slot);
  }
  return picked;
}

}  // namespace tessera
