// Cuts a job's saves at every file operation: by a loss of power, a killed process or an error.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <set>
#include <system_error>
#include <utility>

#include "tests/serializer/sample_checkpoints.h"
#include "tests/serializer/simulated_file_system.h"

namespace tessera {
namespace {

using Path = std::filesystem::path;

const Path kJob = "/runs/today/job";

struct Save {
  int64_t step;
  bool is_full;
};
// Step 4 is saved twice, so that it replaces what may be the only checkpoint.
const std::vector<Save> kSaves = {{1, true}, {2, false}, {3, false}, {4, true},
                                  {4, true}, {5, false}, {6, true}};

// What a job has reported as done, and may never lose.
struct Reported {
  int64_t checkpoint = 0;
  int64_t exported = 0;
};

void Export(FolderLease& lease, FileSystem& files, int64_t step) {
  files.MakeFolder(lease.scratch() / "export");
  for (const char* name : {"weights", "model"}) {
    SetContents(lease.scratch() / "export" / name, std::to_string(step), files);
  }
  lease.Publish("export");
}

// Like a trainer, it goes on after a failed save, and tries again if the failure has passed.
void RunJob(FileSystem& files, int keep, const std::vector<Save>& saves, Reported& reported) {
  const auto with_retry = [](const auto& action) {
    try {
      action();
    } catch (const std::system_error&) {
      action();
    }
  };
  std::optional<FolderLease> lease;
  with_retry([&] { lease.emplace(kJob, "job", 1, files); });
  std::optional<SavedSample> last;
  for (const Save& save : saves) {
    with_retry([&] {
      lease->DiscardDraft(save.step);
      last = SaveSample(StepSample(save.step, save.is_full ? std::nullopt : last), *lease, files);
    });
    reported.checkpoint = save.step;
    with_retry([&] { lease->Retain(keep); });
    if (save.step % 2 != 0) continue;
    with_retry([&] { Export(*lease, files, save.step); });
    reported.exported = save.step;
  }
}

// What is wrong with the folder when the job starts again. Empty if nothing is.
std::string FaultAtRestart(SimulatedFileSystem& files, const Reported& reported) {
  try {
    // Where folders can be swapped, all is in place even before a lease has tidied up.
    std::optional<FolderLease> lease;
    if (!files.can_exchange) lease.emplace(kJob, "job", 2, files);
    int64_t newest = 0;
    for (const Path& checkpoint : ListCheckpoints(kJob, files)) {
      const CheckpointReader reader(checkpoint, files);
      reader.Verify();
      if (!HoldsItsStep(reader)) return checkpoint.string() + " has wrong values";
      newest = std::max(newest, StepOfSample(checkpoint));
    }
    if (newest < reported.checkpoint) return "a committed checkpoint is lost";
    if (reported.exported == 0 && files.List(kJob / "export").empty()) return "";
    const std::string exported = ContentsOf(kJob / "export/weights", files);
    if (exported != ContentsOf(kJob / "export/model", files)) return "the export is a mixture";
    return std::stoll(exported) < reported.exported ? "a published export is lost" : "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

// Unsynced names are all lost, all kept, and kept at random.
std::string FaultAfterPowerLoss(SimulatedFileSystem& files, const Reported& reported,
                                uint32_t seed) {
  std::string fault = FaultAtRestart(*files.AfterCrash(0), reported);
  if (fault.empty()) fault = FaultAtRestart(*files.AfterCrash(1), reported);
  if (fault.empty()) fault = FaultAtRestart(*files.AfterCrash(0.5, seed + 1), reported);
  return fault;
}

// The first fault that a loss of power before any one operation, or after the last, would leave.
std::string FaultAtAnyCut(SimulatedFileSystem& files, int keep) {
  Reported reported;
  std::string fault;
  uint32_t cuts = 0;
  files.before = [&](std::string_view operation, const Path& path) {
    if (!fault.empty()) return;
    fault = FaultAfterPowerLoss(files, reported, cuts++);
    if (!fault.empty()) fault += ", before " + std::string(operation) + " " + path.string();
  };
  RunJob(files, keep, kSaves, reported);
  files.before = nullptr;
  return fault.empty() ? FaultAfterPowerLoss(files, reported, 0) : fault;
}

TEST_CASE("a loss of power at any operation leaves only whole checkpoints, and loses none") {
  const auto [keep, can_exchange] = GENERATE(table<int, bool>({{1, true}, {1, false}, {2, true}}));
  CAPTURE(keep, can_exchange);
  SimulatedFileSystem files;
  files.can_exchange = can_exchange;
  const std::string fault = FaultAtAnyCut(files, keep);
  CAPTURE(fault);
  CHECK(fault.empty());
  const std::vector<int64_t> kept =
      keep == 1 ? std::vector<int64_t>{6} : std::vector<int64_t>{6, 5, 4};
  CHECK(ListedSteps(kJob, files) == kept);
  CHECK(files.List(kJob) == std::vector<std::string>{"checkpoints", "export"});
}

TEST_CASE("that test notices each sync that is dropped") {
  const std::string name = GENERATE("part-1.safetensors", "manifest.json", "step-2", "checkpoints",
                                    "job", "today", "export");
  CAPTURE(name);
  SimulatedFileSystem files;
  files.drops_sync = [&](const Path& path) { return path.filename() == name; };
  CHECK_FALSE(FaultAtAnyCut(files, 1).empty());
}

TEST_CASE("a user's file in an export outlives its replacement, whenever the power fails") {
  SimulatedFileSystem files;
  files.can_exchange = GENERATE(true, false);
  FolderLease lease(kJob, "job", 1, files);
  Export(lease, files, 1);
  SetContents(kJob / "export/notes", "mine", files);
  files.SyncFolder(kJob / "export");
  uint32_t seed = 0;
  const auto check = [&](std::string_view, const Path&) {
    for (const double names_last : {0.0, 0.5, 0.5, 1.0}) {
      const auto after = files.AfterCrash(names_last, ++seed);
      const FolderLease next(kJob, "job", 2, *after);
      const bool is_replaced = ContentsOf(kJob / "export/model", *after) == "2";
      CHECK(ContentsOf(kJob / (is_replaced ? "export.previous" : "export") / "notes", *after) ==
            "mine");
    }
  };
  files.before = check;
  Export(lease, files, 2);
  files.before = nullptr;
  check("", "");
  CHECK(ContentsOf(kJob / "export.previous/notes", files) == "mine");
}

// A short job that still commits, replaces, retires and exports.
const std::vector<Save> kFewSaves = {{1, true}, {2, false}, {4, true}, {4, true}};

int64_t CountOperations(bool can_exchange) {
  SimulatedFileSystem files;
  files.can_exchange = can_exchange;
  int64_t count = 0;
  files.before = [&](std::string_view, const Path&) { ++count; };
  Reported reported;
  RunJob(files, 1, kFewSaves, reported);
  return count;
}

[[noreturn]] void FailOperation(const Path& path) {
  throw std::system_error(std::make_error_code(std::errc::no_space_on_device), path.string());
}

TEST_CASE("any one operation may fail, and a second try succeeds") {
  const bool can_exchange = GENERATE(true, false);
  const int64_t operations = CountOperations(can_exchange);
  std::set<std::string> failed;
  for (int64_t failing = 0; failing < operations; ++failing) {
    SimulatedFileSystem files;
    files.can_exchange = can_exchange;
    Reported reported;
    int64_t count = 0;
    std::string fault;
    files.before = [&](std::string_view operation, const Path& path) {
      if (count++ == failing) {
        failed.emplace(operation);
        FailOperation(path);
      }
      // Cleaning up after the failure must not destroy what a crash would bring back.
      const bool follows_failure = count > failing && count < failing + 40;
      if (follows_failure && operation == "remove" && fault.empty()) {
        fault = FaultAtRestart(*files.AfterCrash(0.5, count), reported);
      }
    };
    CAPTURE(can_exchange, failing);
    RunJob(files, 1, kFewSaves, reported);
    fault += FaultAtRestart(*files.AfterCrash(0), reported);
    CAPTURE(fault);
    REQUIRE(fault.empty());
  }
  for (const char* operation : {"create", "write", "sync", "sync folder", "rename", "remove"}) {
    CHECK(failed.contains(operation));
  }
}

TEST_CASE("the next attempt cleans up after a process that was killed at any operation") {
  const bool can_exchange = GENERATE(true, false);
  const int64_t operations = CountOperations(can_exchange);
  for (int64_t last = 0; last < operations; ++last) {
    SimulatedFileSystem files;
    files.can_exchange = can_exchange;
    Reported reported;
    int64_t count = 0;
    files.before = [&](std::string_view, const Path& path) {
      if (count++ >= last) FailOperation(path);
    };
    try {
      RunJob(files, 1, kFewSaves, reported);
    } catch (const std::system_error&) {
      CHECK(count > last);
    }
    files.before = nullptr;

    CAPTURE(can_exchange, last);
    const FolderLease lease(kJob, "job", 2, files);
    REQUIRE(files.List(lease.scratch()).empty());
    REQUIRE(files.List(FolderLease::ScratchOf(kJob, "job", 1)).empty());
    const std::string fault = FaultAtRestart(*files.AfterCrash(0.5, last + 1), reported);
    CAPTURE(fault);
    REQUIRE(fault.empty());
  }
}

}  // namespace
}  // namespace tessera
