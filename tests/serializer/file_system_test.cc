#include "serializer/file_system.h"

#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <csignal>
#include <cstring>
#include <random>
#include <system_error>

#include "serializer/file.h"
#include "serializer/page_buffer.h"
#include "tests/serializer/sample_checkpoints.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Caching = FileSystem::Caching;
using Links = FileSystem::Links;
using LockMode = FileSystem::LockMode;

// Over two of the writer's buffers, and not a whole number of pages.
const std::string& LargeContents() {
  static const std::string kContents = [] {
    std::vector<uint64_t> words(1'200'000);
    for (size_t index = 0; index < words.size(); ++index)
      words[index] = index * 0x9E3779B97F4A7C15;
    return std::string(reinterpret_cast<const char*>(words.data()), 8 * words.size() - 3);
  }();
  return kContents;
}

TEST_CASE("a file holds what was appended, however it is written and read") {
  const std::string& contents = LargeContents();
  const fs::path path = NewTestFolder() / "file";
  std::mt19937 random(1);
  const auto writer = LocalFileSystem().Create(path);
  for (size_t at = 0; at < contents.size();) {
    const std::string_view bytes = std::string_view(contents).substr(at, random() % 3'000'000);
    writer->Append(std::as_bytes(std::span(bytes)));
    at += bytes.size();
    if (random() % 2 == 0) writer->Sync();
  }
  writer->Sync();

  const PageBuffer buffer(std::ssize(contents) + 1);
  for (const Caching caching : {Caching::kCached, Caching::kUncached}) {
    const auto reader = LocalFileSystem().Open(path, Links::kRefuse, caching);
    REQUIRE(reader->size() == std::ssize(contents));
    for (const size_t offset : {size_t{0}, size_t{4096}, size_t{4099}, contents.size() - 1}) {
      for (const size_t misalignment : {0, 1}) {
        const auto bytes = buffer.bytes().subspan(misalignment, contents.size() - offset);
        reader->Read(offset, bytes);
        CHECK(std::memcmp(bytes.data(), &contents[offset], bytes.size()) == 0);
      }
    }
    CHECK_THROWS_AS(reader->Read(0, buffer.bytes()), std::system_error);
  }
}

TEST_CASE("a write that fails behind the caller's back is reported, and nothing is left") {
  const fs::path folder = NewTestFolder();
  SetContents(folder / "file", "old");
  rlimit usual{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
  // Within a page of the first buffer, and in the tail.
  const rlimit small = {GENERATE(rlim_t{1'000'001}, rlim_t{9'000'000}), usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  std::string error;
  REQUIRE(setrlimit(RLIMIT_FSIZE, &small) == 0);
  try {
    AtomicFile file(folder / "file");
    file.Append(std::as_bytes(std::span(LargeContents())));
    file.Commit();
  } catch (const std::system_error& failure) {
    error = failure.what();
  }
  REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
  CHECK_THAT(error, ContainsSubstring(folder.string()) && ContainsSubstring("too large"));
  CHECK(ContentsOf(folder / "file") == "old");
  CHECK(LocalFileSystem().List(folder) == std::vector<std::string>{"file"});
}

TEST_CASE("a planted link is neither written through nor, when refused, read") {
  const fs::path folder = NewTestFolder();
  SetContents(folder / "victim", "kept");
  fs::create_symlink("victim", folder / "file.partial");
  fs::create_symlink("victim", folder / "link");
  fs::create_hard_link(folder / "victim", folder / "twin");
  AtomicFile(folder / "file").Commit();
  SetContents(folder / "twin", "changed");
  CHECK_THROWS_AS(LocalFileSystem().Open(folder / "link", Links::kRefuse, Caching::kCached),
                  std::system_error);
  CHECK(ContentsOf(folder / "link") == "kept");
}

TEST_CASE("shared locks exclude an exclusive one, also through a rename") {
  FileSystem& files = LocalFileSystem();
  const fs::path folder = NewTestFolder();
  SetContents(folder / "one", "");
  fs::permissions(folder / "one", fs::perms::owner_read);
  auto shared = files.TryLock(folder / "one", LockMode::kShared);
  REQUIRE(shared);
  CHECK(files.TryLock(folder / "one", LockMode::kShared));
  files.Rename(folder / "one", folder / "two");
  CHECK_FALSE(files.TryLock(folder / "two", LockMode::kExclusive));
  shared.reset();
  const auto exclusive = files.TryLock(folder / "two", LockMode::kExclusive);
  CHECK(exclusive);
  CHECK_FALSE(files.TryLock(folder / "two", LockMode::kShared));
}

TEST_CASE("folders are made and removed with all their levels") {
  const fs::path folder = NewTestFolder();
  MakeFolders(folder / "a/b/../c/d/");
  SetContents(folder / "a/c/d/file", "");
  CHECK_THROWS_WITH(MakeFolders(folder / "a/c/d/file/e"), ContainsSubstring("a/c/d/file"));
  RemoveTree(folder / "a");
  RemoveTree(folder / "a");
  CHECK(fs::is_empty(folder));
}

}  // namespace
}  // namespace tessera
