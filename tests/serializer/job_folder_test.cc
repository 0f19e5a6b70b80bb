#include "serializer/job_folder.h"

#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <array>
#include <atomic>
#include <csignal>
#include <future>
#include <system_error>

#include "tests/serializer/sample_checkpoints.h"
#include "tests/serializer/simulated_file_system.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Steps = std::vector<int64_t>;

struct Job {
  Job(fs::path path, FileSystem& files)
      : folder(std::move(path)), files(files), lease(folder, "job", 1, files) {}

  SavedSample Save(int64_t step, const std::optional<SavedSample>& base = std::nullopt) {
    return SaveSample(StepSample(step, base), lease, files);
  }

  Steps Retain(int keep) {
    lease.Retain(keep);
    return ListedSteps(folder, files);
  }

  fs::path folder;
  FileSystem& files;
  FolderLease lease;
};

struct RealJob : Job {
  RealJob() : Job(NewTestFolder() / "new/job", LocalFileSystem()) {}
};

// Every path and every file's contents.
std::string Picture(const fs::path& folder, FileSystem& files) {
  std::string picture;
  for (const std::string& name : files.List(folder)) {
    const fs::path path = folder / name;
    const bool is_file =
        files.Status(path, FileSystem::Links::kRefuse).kind == PathStatus::Kind::kFile;
    picture += path.string() + "\n" + (is_file ? ContentsOf(path, files) : Picture(path, files));
  }
  return picture;
}

TEST_CASE_METHOD(RealJob, "checkpoints are listed newest first, and nothing else is") {
  CHECK(CheckpointsAt(folder).empty());
  CHECK(CheckpointsAt(folder / "step-1").empty());
  const std::vector<fs::path> all = {Save(100).path, Save(9).path, Save(0).path};
  const fs::path checkpoints = folder / "checkpoints";
  for (const char* name : {"step-", "step-07", "step--1", "step-5x", "step-99999999999999999999"}) {
    fs::create_directory(checkpoints / name);
  }
  SetContents(checkpoints / "step-3", "a file");
  fs::create_directory_symlink("step-9", checkpoints / "step-10");
  CHECK(ListCheckpoints(folder) == all);
  CHECK(CheckpointsAt(folder) == all);
  CHECK(CheckpointsAt(checkpoints) == all);
  CHECK(CheckpointsAt(all[1]) == std::vector{all[1]});
  fs::remove(all[1] / "manifest.json");
  CHECK(CheckpointsAt(all[1]) == std::vector{all[1]});
}

TEST_CASE_METHOD(RealJob, "retention keeps the newest and all that they build on") {
  Save(3, Save(2, Save(1)));
  const SavedSample fourth = Save(4);
  CHECK(Retain(2) == Steps{4, 3, 2, 1});
  Save(6, fourth);
  // The full checkpoint of the chain before stays too, but for `keep` 1.
  CHECK(Retain(2) == Steps{6, 4, 1});
  int removed_files = 0;
  lease.Retain(1, [&] { ++removed_files; });
  CHECK(removed_files == 3);
  CHECK(Retain(0) == Steps{6, 4});
  CHECK(files.List(lease.scratch()).empty());
}

TEST_CASE_METHOD(RealJob, "damaged checkpoints do not count, so the last good one stays") {
  fs::remove(Save(1).path / "manifest.json");
  Save(2);
  Save(3);
  const SavedSample base = Save(4);
  Save(5, base);
  fs::resize_file(base.path / "part-0.safetensors", 1);
  fs::remove(Save(6).path / "manifest.json");
  CHECK(Retain(1) == Steps{6, 5, 4, 3});
}

TEST_CASE_METHOD(RealJob, "retention spares the last commit, and a newer format with its bases") {
  Save(1);
  SetContents(Save(2).path / "manifest.json", R"({"format_version":2})");
  Save(3);
  Save(50);
  Save(4);
  CHECK(Retain(1) == Steps{50, 4, 2, 1});
}

TEST_CASE_METHOD(RealJob, "a reader in another process pins its chain until it dies") {
  const SavedSample read = Save(2, Save(1));
  std::array<int, 2> ready{};
  REQUIRE(pipe(ready.data()) == 0);
  const pid_t child = fork();
  if (child == 0) {
    alarm(300);
    const CheckpointReader reader(read.path);
    close(ready[1]);
    pause();
    _exit(0);
  }
  close(ready[1]);
  char byte = 0;
  CHECK(::read(ready[0], &byte, 1) == 0);
  close(ready[0]);
  Save(3);
  Save(4);
  CHECK(Retain(1) == Steps{4, 2, 1});
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  CHECK(Retain(1) == Steps{4});
}

TEST_CASE("retention at any point of a restore leaves it whole, or refuses it at the start") {
  int64_t refused = 0;
  int64_t restored = 0;
  for (int64_t point = 0;; ++point) {
    SimulatedFileSystem files;
    Job job("/job", files);
    const SavedSample read = job.Save(2, job.Save(1));
    job.Save(3);
    int64_t count = 0;
    files.before = [&](std::string_view, const fs::path&) {
      if (count++ == point) job.lease.Retain(1);
    };
    CAPTURE(point);
    std::optional<CheckpointReader> reader;
    try {
      reader.emplace(read.path, files);
    } catch (const DamagedCheckpoint& damage) {
      CHECK_THAT(damage.what(), ContainsSubstring("step-2 is missing: it was removed"));
      ++refused;
    }
    if (reader) CHECK(HoldsItsStep(*reader));
    restored += reader.has_value();
    files.before = nullptr;
    if (count <= point) break;
  }
  CHECK(refused > 0);
  CHECK(restored > refused);
}

TEST_CASE_METHOD(RealJob, "readers race real saves and retention") {
  std::optional<SavedSample> last = Save(1);
  std::atomic<bool> done = false;
  std::atomic<int> restores = 0;
  auto restoring = std::async(std::launch::async, [&] {
    while (!done) {
      // The oldest is the one that retention is about to remove.
      const std::vector<fs::path> listed = ListCheckpoints(folder);
      std::optional<CheckpointReader> reader;
      try {
        if (!listed.empty()) reader.emplace(restores % 2 == 0 ? listed.back() : listed.front());
      } catch (const DamagedCheckpoint& damage) {
        if (std::string(damage.what()).find("it was removed") == std::string::npos) throw;
      }
      if (reader && !HoldsItsStep(*reader)) throw std::runtime_error("wrong values");
      restores += reader.has_value();
    }
  });
  const auto is_restoring = [&] {
    return restoring.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  };
  CHECK_NOTHROW([&] {
    for (int64_t step = 2; (step < 30 || restores < 30) && is_restoring(); ++step) {
      last = Save(step, step % 2 == 0 ? last : std::nullopt);
      lease.Retain(1);
    }
  }());
  done = true;
  CHECK_NOTHROW(restoring.get());
}

TEST_CASE_METHOD(RealJob, "a checkpoint that is set aside is kept, but not listed") {
  Save(1);
  for (const char* name : {"step-2.damaged", "step-2.damaged-2"}) {
    const fs::path checkpoint = Save(2).path;
    lease.SetAside(checkpoint);
    lease.SetAside(checkpoint);
    CHECK(Retain(1) == Steps{1});
    CHECK(HoldsItsStep(CheckpointReader(folder / "checkpoints" / name)));
  }
  RealJob other;
  CHECK_THROWS_AS(lease.SetAside(other.Save(1).path), std::invalid_argument);
}

TEST_CASE_METHOD(RealJob, "a checkpoint that would not load is not committed") {
  const SavedSample base = Save(1);
  fs::remove(base.path / "part-1.safetensors");
  CHECK_THROWS_AS(Save(2, base), DamagedCheckpoint);
  SampleCheckpoint sample = StepSample(2);
  sample.parts[0][0].piece.replica = 1;
  CHECK_THROWS_WITH(SaveSample(sample, lease, files), ContainsSubstring("would not load"));
  CHECK(ListedSteps(folder, files) == Steps{1});
}

TEST_CASE_METHOD(RealJob, "files and folders take the place of either") {
  const auto publish = [&](const fs::path& file, const std::string& text) {
    fs::create_directories((lease.scratch() / file).parent_path());
    SetContents(lease.scratch() / file, text);
    lease.Publish("export");
    CHECK(ContentsOf(folder / file) == text);
    CHECK(files.List(lease.scratch()).empty());
  };
  publish("export/old", "0");
  publish("export/old", "1");
  CHECK_FALSE(fs::exists(folder / "export.previous"));
  publish("export/new", "2");
  CHECK_FALSE(fs::exists(folder / "export/old"));
  CHECK(ContentsOf(folder / "export.previous/old") == "1");
  publish("export", "3");
  publish("export", "4");
  publish("export/again", "5");
  CHECK(ContentsOf(folder / "export.previous-3") == "4");
  CHECK_THROWS_AS(lease.Publish("../export"), std::invalid_argument);
}

TEST_CASE_METHOD(RealJob, "nothing is written or removed through a link") {
  RealJob other;
  other.Save(1);
  other.Save(2);
  const std::string before = Picture(other.folder, files);
  fs::create_directory_symlink(other.folder, Save(1).path / "planted");
  fs::create_directory_symlink(other.folder, FolderLease::ScratchOf(folder, "old", 1));
  fs::create_directory_symlink(other.folder, FolderLease::ScratchOf(folder, "job", 2));
  FolderLease next(folder, "job", 2);
  SaveSample(StepSample(3), next, files);
  next.Retain(1);
  CHECK(ListedSteps(folder, files) == Steps{3});

  fs::remove_all(folder / "checkpoints");
  fs::create_directory_symlink(other.folder / "checkpoints", folder / "checkpoints");
  CHECK_THROWS_WITH(next.Retain(1), ContainsSubstring("not a link"));
  CHECK_THROWS_AS(SaveSample(StepSample(4), next, files), std::system_error);
  CHECK(Picture(other.folder, files) == before);
}

TEST_CASE_METHOD(RealJob, "only an earlier generation of the same job is turned away") {
  const FolderLease tenth(folder, "job", 10);
  CHECK_THROWS_WITH(FolderLease(folder, "job", 9), ContainsSubstring("generation 10 has taken"));
  CHECK(files.List(folder) == std::vector<std::string>{".scratch-job-10.tessera"});
  const FolderLease other(folder, "job-10", 1);
  CHECK(files.List(folder) == std::vector<std::string>{".scratch-job-10-1.tessera"});
}

TEST_CASE_METHOD(RealJob, "a user's folder is not taken for a lease's") {
  const fs::path own = folder / GENERATE(".scratch-notes", ".scratch-job-7", ".scratch-2026-03");
  fs::create_directory(own);
  const FolderLease next(folder, "job", 2);
  CHECK(fs::exists(own));
}

TEST_CASE("a lease that is taken away, at any operation, changes nothing from then on") {
  const bool can_exchange = GENERATE(true, false);
  for (int64_t point = 0;; ++point) {
    SimulatedFileSystem files;
    files.can_exchange = can_exchange;
    std::optional<Job> old(std::in_place, "/job", files);
    old->Save(1);
    const SavedSample second = old->Save(2);
    std::optional<FolderLease> next;
    std::string picture;
    int64_t count = 0;
    files.before = [&](std::string_view, const fs::path&) {
      if (count++ != point) return;
      next.emplace("/job", "job", 2, files);
      picture = Picture("/job", files);
    };
    const auto publish = [&] {
      files.MakeFolder(old->lease.scratch() / "export");
      SetContents(old->lease.scratch() / "export/file", std::to_string(count), files);
      old->lease.Publish("export");
    };
    int failures = 0;
    for (const auto& action :
         std::vector<std::function<void()>>{[&] { old->Save(3); }, [&] { old->Save(3); },
                                            [&] { old->lease.SetAside(second.path); },
                                            [&] { old->lease.Retain(1); }, publish, publish}) {
      try {
        action();
      } catch (const std::runtime_error&) {
        ++failures;
      }
    }
    old.reset();
    files.before = nullptr;
    CAPTURE(can_exchange, point);
    if (!next) {
      CHECK(failures == 0);
      break;
    }
    REQUIRE(Picture("/job", files) == picture);
    REQUIRE(HoldsItsStep(CheckpointReader(ListCheckpoints("/job", files).at(0), files)));
  }
}

}  // namespace
}  // namespace tessera
