// Every kind of damage is found, and blamed on the checkpoint that has it.

#include <sys/stat.h>
#include <xxhash.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cerrno>
#include <system_error>

#include "serializer/manifest_outline.h"
#include "serializer/manifest_seal.h"
#include "tests/serializer/sample_checkpoints.h"
#include "tests/serializer/simulated_file_system.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

constexpr const char* kPart = "part-1.safetensors";

// A full checkpoint, and one that builds on it.
struct Chain {
  explicit Chain(const fs::path& job, FileSystem& files = LocalFileSystem())
      : files(files), lease(job, "job", 1, files) {
    base = Save(1, std::nullopt);
    top = Save(5, base);
  }

  SavedSample Save(int64_t step, const std::optional<SavedSample>& over) {
    SampleCheckpoint sample = StepSample(step, over);
    sample.block_bytes = 64;
    return SaveSample(sample, lease, files);
  }

  // What reading the newer one throws, after the name of the checkpoint that it blames.
  std::string Damage() const {
    try {
      return HoldsItsStep(CheckpointReader(top.path, files)) ? "none" : "wrong values";
    } catch (const DamagedCheckpoint& damage) {
      return "[" + damage.checkpoint().filename().string() + "] " + damage.what();
    }
  }

  void Edit(const SavedSample& saved, std::string_view from, std::string_view to) const {
    const fs::path path = saved.path / kManifestName;
    SetContents(path, EditManifest(ContentsOf(path, files), from, to), files);
  }

  FileSystem& files;
  FolderLease lease;
  SavedSample base;
  SavedSample top;
};

TEST_CASE("a file that is missing, cut, grown or not a file is named") {
  const Chain chain(NewTestFolder());
  REQUIRE(chain.Damage() == "none");
  REQUIRE(chain.lease.LooksWhole(chain.top.path));
  const SavedSample& saved = GENERATE(true, false) ? chain.top : chain.base;
  const std::string name = GENERATE(kPart, "manifest.json");
  const fs::path path = saved.path / name;
  const std::string contents = ContentsOf(path);
  const auto expect = [&](const std::string& fault) {
    const std::string damage = chain.Damage();
    CAPTURE(damage, fault);
    CHECK(damage.starts_with("[" + saved.path.filename().string() + "] "));
    CHECK(damage.find(saved.path.string() + " is damaged: " + name + fault) != std::string::npos);
    CHECK_FALSE(chain.lease.LooksWhole(chain.top.path));
    fs::remove(path);
  };

  SetContents(path, contents.substr(0, contents.size() - 1));
  expect(name == kPart ? " is cut short" : " fails its checksum");
  SetContents(path, contents + " ");
  expect(name == kPart ? " has grown" : " fails its checksum");
  SetContents(path, "");
  expect(name == kPart ? " is cut short" : " does not begin");
  expect(" is missing");
  SetContents(saved.path.parent_path() / "outside", contents);
  fs::create_symlink("../outside", path);
  expect(" is a link");
  REQUIRE(mkfifo(path.c_str(), 0600) == 0);
  expect(" is a link or not a plain file");
}

TEST_CASE("a base that is missing, replaced or a link is its dependent's damage") {
  Chain chain(NewTestFolder());
  const fs::path moved = chain.base.path.parent_path() / "moved";
  fs::rename(chain.base.path, moved);
  CHECK_THAT(chain.Damage(), ContainsSubstring("[step-5] ") && ContainsSubstring("1 is missing"));
  fs::create_directory_symlink(moved, chain.base.path);
  CHECK_THAT(chain.Damage(), ContainsSubstring("[step-5] ") && ContainsSubstring("1 is missing"));
  fs::remove(chain.base.path);
  chain.Save(1, std::nullopt);
  CHECK_THAT(chain.Damage(), ContainsSubstring("[step-5] ") && ContainsSubstring("replaced"));
  CHECK_FALSE(chain.lease.LooksWhole(chain.top.path));
}

TEST_CASE("bases are found however the path is written") {
  const fs::path job = NewTestFolder();
  const Chain chain(job);
  fs::create_directory_symlink(chain.top.path, job / "latest");
  for (const fs::path& path : {job / "latest", chain.top.path / "", chain.top.path / "."}) {
    CHECK(HoldsItsStep(CheckpointReader(path)));
  }
}

TEST_CASE("a part that is cut while it is open is damage too") {
  const Chain chain(NewTestFolder());
  const CheckpointReader reader(chain.base.path);
  ReadFloats(reader, "table", {4, 5, 0, 1});
  fs::resize_file(chain.base.path / kPart, 10);
  CHECK_THROWS_AS(reader.Verify(), DamagedCheckpoint);
}

TEST_CASE("every flipped bit is found") {
  SimulatedFileSystem files;
  const Chain chain("/job", files);
  const std::string name = GENERATE("part-0.safetensors", kPart, "manifest.json");
  const fs::path path = chain.top.path / name;
  const std::string contents = ContentsOf(path, files);
  for (size_t bit = 0; bit < 8 * contents.size(); ++bit) {
    std::string changed = contents;
    changed[bit / 8] = static_cast<char>(changed[bit / 8] ^ (1 << bit % 8));
    SetContents(path, changed, files);
    const std::string damage = chain.Damage();
    if (damage.find("step-5 is damaged: " + name) == std::string::npos) FAIL(bit << ": " << damage);
  }
  SetContents(path, contents, files);
  CHECK(chain.Damage() == "none");
}

TEST_CASE("Verify finds damage that a newer checkpoint hides") {
  SimulatedFileSystem files;
  Chain chain("/job", files);
  chain.top = chain.Save(20, chain.base);
  std::string contents = ContentsOf(chain.base.path / kPart, files);
  ++contents.back();
  SetContents(chain.base.path / kPart, contents, files);
  CHECK(chain.Damage() == "none");
  CHECK_THROWS_WITH(CheckpointReader(chain.top.path, files).Verify(),
                    ContainsSubstring("step-1 is damaged: part-1.safetensors fails its checksum"));
}

TEST_CASE("a newer format is refused, whatever follows its version") {
  SimulatedFileSystem files;
  const Chain chain("/job", files);
  SetContents(chain.base.path / kManifestName, "{\n  \"format_version\": 2, ???", files);
  CHECK_THROWS_AS(chain.Damage(), NewerCheckpointFormat);
  CHECK_THROWS_WITH(chain.Damage(), ContainsSubstring("step-1 has format version 2") &&
                                        ContainsSubstring("Use the release that wrote it"));
}

TEST_CASE("bad data from the disk is damage the second time, and other failures never are") {
  SimulatedFileSystem files;
  const Chain chain("/job", files);
  const std::string failing = GENERATE("open", "read", "status");
  const std::string name = GENERATE(kPart, "manifest.json");
  int error = GENERATE(EIO, EBADMSG, EUCLEAN);
  int failures = 1;
  files.before = [&](std::string_view operation, const fs::path& path) {
    if (operation == failing && path == chain.base.path / name && failures-- > 0) {
      throw std::system_error(error, std::generic_category());
    }
  };
  CHECK(chain.Damage() == "none");
  failures = 2;
  CHECK_THAT(chain.Damage(), ContainsSubstring("step-1 is damaged: " + name + " cannot be read"));
  failures = 100;
  error = EMFILE;
  CHECK_THROWS_AS(chain.Damage(), std::system_error);
  files.before = nullptr;
}

TEST_CASE("a manifest with a good checksum is still not trusted") {
  const auto [from, to, fault] = GENERATE(table<std::string, std::string, std::string>({
      {kPart, "../step-1/part-1.safetensors", "name is not a plain one"},
      {kPart, "..", "name is not a plain one"},
      {kPart, "manifest.json", "name is not a plain one"},
      {kPart, "part-0.safetensors", "another part's too"},
      {R"("step":1,)", R"("step":5,)", "not of an earlier step"},
      {R"("step":5,)", R"("step":-5,)", "step is negative"},
      {R"("step":5,)", R"("step":"five",)", "is not valid"},
      {R"("replicas":1)", R"("replicas":0)", "replicas is out of range"},
      {R"("F32")", R"("I16")", "unknown type"},
      {R"("name":"bias")", R"("name":"table")", "is there twice"},
      {R"("shape":[8,4])", R"("shape":[8,5])", "cannot have the shape"},
      {R"("shape":[8,4])", R"("shape":[4294967296,4294967296,32])", "cannot have the shape"},
      {R"("rows":8)", R"("rows":-8)", "cannot have the shape"},
      {R"("tensors":[0])", R"("tensors":[2])", "has tensor 2"},
      {R"("tensors":[0])", R"("tensors":[-1])", "has tensor -1"},
      {R"("tensors":[0])", R"("tensors":[0,0])", "has a tensor twice"},
      {R"("tensors":[0])", R"("tensors":[])", "has no tensor"},
      {R"("tensors":[0])", R"("tensors":[0],"replica":1)", "replica does not exist"},
      {R"("row_end":8)", R"("row_end":9)", "not within"},
      {R"("column_begin":0)", R"("column_begin":-1)", "not within"},
      {R"("listed_rows":2)", R"("listed_rows":5)", "lists 5 rows"},
      {R"("bytes":)", R"("bytes":-)", "does not fit its pieces"},
      {R"("block_bytes":64)", R"("block_bytes":0)", "block size"},
      {R"("checksums":[)", R"("checksums":[1,)", "one checksum for each block"},
      {R"("replicas")", R"("deep":)" + std::string(100'000, '[') + R"("replicas")", "not valid"},
  }));
  SimulatedFileSystem files;
  const Chain chain("/job", files);
  chain.Edit(chain.top, from, to);
  CHECK_THAT(chain.Damage(), ContainsSubstring("[step-5] ") && ContainsSubstring(fault));
}

TEST_CASE("a field that a later release adds is passed over") {
  SimulatedFileSystem files;
  const Chain chain("/job", files);
  chain.Edit(chain.top, R"("replicas")", R"("novelty":{"a":[1]},"replicas")");
  CHECK(chain.Damage() == "none");
}

TEST_CASE("row numbers with a good checksum are still not trusted") {
  SimulatedFileSystem files;
  Chain chain("/job", files);
  chain.top = SaveSample(StepSample(5, chain.base), chain.lease, files);
  std::string contents = ContentsOf(chain.top.path / kPart, files);
  const auto checksum = [&] {
    return std::to_string(XXH3_64bits(contents.data(), contents.size()));
  };
  const std::string before = checksum();
  // The list is 0 and 1, and two rows of four floats follow it.
  contents[contents.size() - 32 - 8] = GENERATE(0, 4, 100);
  SetContents(chain.top.path / kPart, contents, files);
  chain.Edit(chain.top, before, checksum());
  CHECK_THAT(chain.Damage(), ContainsSubstring("lists rows out of order, or outside"));
}

// Large whole numbers are written as strings, but for those that a double holds.
TEST_CASE("a checksum that is written as a number keeps its bits") {
  SimulatedFileSystem files;
  const Chain chain("/job", files);
  const uint64_t old = ReadOutline(chain.top.path, files).parts[0].checksums[0];
  const uint64_t round = GENERATE(~uint64_t{2047}, (uint64_t{1} << 63) + 2048, uint64_t{1} << 60);
  std::string from = "\"" + std::to_string(old) + "\"";
  if (ContentsOf(chain.top.path / kManifestName, files).find(from) == std::string::npos) {
    from = std::to_string(old);
  }
  chain.Edit(chain.top, from, std::to_string(round));
  CHECK(ReadOutline(chain.top.path, files).parts[0].checksums[0] == round);
}

TEST_CASE("a manifest's size and a chain's length are bounded") {
  const Chain chain(NewTestFolder());
  fs::resize_file(chain.top.path / kManifestName, kMaxManifestBytes + 1);
  CHECK_THAT(chain.Damage(), ContainsSubstring("the limit is"));

  SimulatedFileSystem files;
  for (int step = 0; step <= kMaxChainLength; ++step) {
    const std::string base = R"(,"base":{"id":"a","step":)" + std::to_string(step - 1) + "}";
    const fs::path folder = fs::path("/") / CheckpointName(step);
    files.MakeFolder(folder);
    SetContents(folder / kManifestName,
                SealManifest(R"({"format_version":1,"id":"a","replicas":1,"step":)" +
                             std::to_string(step) + (step > 0 ? base : "") + "}"),
                files);
  }
  CHECK_NOTHROW(CheckpointReader("/step-1023", files));
  CHECK_THROWS_WITH(CheckpointReader("/step-1024", files), ContainsSubstring("more than 1024"));
}

}  // namespace
}  // namespace tessera
