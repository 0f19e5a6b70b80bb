#include "pipeline/train/checkpoint/save.h"

#include <fmt/format.h>

#include <system_error>
#include <utility>

#include "serializer/allowed_roots.h"
#include "serializer/checkpoint_errors.h"
#include "serializer/manifest.h"
#include "serializer/part_writer.h"

namespace tessera {
namespace {

class SaveRun {
 public:
  SaveRun(SaveTask task, const TrainerParts& parts, const Headway& beat)
      : task_(std::move(task)),
        assignment_(parts.assignment),
        group_(*parts.groups.saves),
        lease_(parts.lease),
        beat_(beat),
        step_(task_.manifest.step()) {}

  SaveOutcome Run() {
    std::string fault = OnRank0([this](const Headway&) {
      if (!assignment_.read_roots().empty()) CheckNotRedirected(assignment_.out_dir());
      lease_->BeginDraft(step_);
    });
    if (fault.empty()) fault = WriteParts();
    if (fault.empty()) {
      GatherRecords();
      fault = OnRank0([this](const Headway&) { lease_->Commit(task_.manifest, task_.tensors); });
    }
    if (!fault.empty()) {
      if (lease_ != nullptr) lease_->DiscardDraft(step_);
      return {.error = fmt::format("the checkpoint of step {} was not saved: {}. Make room in the "
                                   "job's folder or mend its disk.",
                                   step_, fault)};
    }

    const auto durable_at = std::chrono::steady_clock::now();
    fault = OnRank0([this](const Headway& headway) {
      lease_->Retain(assignment_.spec().checkpoint().keep(), headway);
    });
    return {.is_committed = true,
            .error = fault.empty() ? "" : "older checkpoints could not be removed: " + fault + ".",
            .id = AllGather(group_, task_.manifest.id()).front(),
            .bytes = AllGatherValues(group_, PartBytesOf(task_.manifest)).front(),
            .durable_at = durable_at};
  }

 private:
  using Action = std::function<void(const Headway&)>;

  // What went wrong with the files of any rank, or nothing.
  std::string OnAllRanks(const Action& action) {
    const auto attempt = [&](const Headway& headway) -> std::string {
      try {
        action(headway);
        return "";
      } catch (const std::system_error& error) {
        return fmt::format("rank {} {}", group_.rank(), error.what());
      } catch (const DamagedCheckpoint& base) {
        // The next checkpoint finds that too, and is a full one.
        return base.what();
      }
    };
    return RunInLockstep(group_, assignment_.spec().parallel().timeout_seconds(), beat_, attempt);
  }

  std::string OnRank0(const Action& action) {
    return OnAllRanks(lease_ != nullptr ? action : [](const Headway&) {});
  }

  std::string WriteParts() {
    const std::filesystem::path scratch = FolderLease::ScratchOf(
        assignment_.out_dir(), assignment_.job_id(), assignment_.generation());
    const std::filesystem::path path =
        FolderLease::DraftOf(scratch, step_) / fmt::format("part-{:05}.safetensors", group_.rank());
    return OnAllRanks([&](const Headway& headway) {
      PartWriter writer(path, task_.tensors, task_.pieces);
      task_.pour([&](std::span<const std::byte> chunk) {
        writer.Append(chunk);
        headway();
      });
      part_record_ = writer.Finish();
    });
  }

  // Messages that are parsed one after another add up, and repeated fields stay in rank order.
  void GatherRecords() {
    v1::CheckpointManifest own;
    own.add_parts()->ParseFromString(part_record_);
    if (task_.manifest.replicas() > 1) *own.mutable_training()->add_syncs() = task_.own_syncs;
    std::vector<std::string> messages(group_.size());
    messages.front() = own.SerializeAsString();
    for (const std::string& message : ExchangeMessages(group_, messages)) {
      task_.manifest.MergeFromString(message);
    }
  }

  SaveTask task_;
  const v1::Assignment& assignment_;
  Communicator& group_;
  FolderLease* lease_;
  const Headway& beat_;
  int64_t step_;
  std::string part_record_;
};

}  // namespace

SaveOutcome SaveCheckpoint(SaveTask task, const TrainerParts& parts, const Headway& beat) {
  return SaveRun(std::move(task), parts, beat).Run();
}

}  // namespace tessera
