#include "serializer/allowed_roots.h"

#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "tests/daemon/spec/scratch_folder.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

struct RootsTree {
  RootsTree() {
    folder.Write("root/clean/a.csv", "");
    folder.Write("root/mixed/a.csv", "");
    folder.Write("root-2/a.csv", "");
    folder.Write("secret/a.csv", "");
    fs::create_symlink("../../secret", root / "mixed/out");
    fs::create_symlink(top / "secret/a.csv", root / "leak.csv");
    fs::create_symlink(top / "secret/missing", root / "dangling");
    fs::create_symlink("clean", root / "alias");
    fs::create_symlink("loop", root / "loop");
    fs::create_symlink("root", top / "door");
  }

  // The refusal, or "allowed".
  std::string Verdict(const std::string& entry) const {
    try {
      roots.CheckDataEntry(top / entry);
      return "allowed";
    } catch (const OutsideRootsError& error) {
      return error.what();
    }
  }

  const ScratchFolder folder;
  const fs::path top = folder.path();
  const fs::path root = top / "root";
  const AllowedRoots roots{std::vector<std::string>{root.string()}};
};

TEST_CASE_METHOD(RootsTree, "a path is judged by where it leads") {
  for (const char* inside : {"root", "root/", "root/new/file", "root/alias/a.csv", "door/clean",
                             "root/clean/../mixed/a.csv", "root//./clean"}) {
    CAPTURE(inside);
    CHECK(roots.Holds(top / inside));
  }
  for (const char* outside :
       {"", "root-2/a.csv", "root/..", "root/../secret/a.csv", "root/leak.csv", "root/dangling",
        "root/mixed/out/new", "root/mixed/out/../clean", "root/new/../../secret", "root/loop",
        "root/new/../leak.csv", "secret/../root/clean"}) {
    CAPTURE(outside);
    CHECK_FALSE(roots.Holds(top / outside));
  }
  CHECK_FALSE(roots.Holds("clean"));
  CHECK(AllowedRoots().Holds(top / "secret"));
  CHECK(AllowedRoots(std::vector<std::string>{"/"}).Holds(top / "secret"));
}

TEST_CASE_METHOD(RootsTree, "folders and globs are judged by all that they reach") {
  folder.Write("root/day[1]/a.csv", "");
  fs::create_symlink(top / "secret", root / "clean/_ignored");
  fs::create_symlink(".", root / "clean/again");
  for (const char* allowed : {"root/clean", "root/cl*/*.csv", "root/clean/none-*", "root/day[1]",
                              "root/day\\[1]/*", "door/alias/?.csv"}) {
    CHECK(Verdict(allowed) == "allowed");
  }
  for (const char* refused :
       {"root", "root/mixed", "root/*.csv", "root/m*/*/a.csv", "roo?/clean", "root/.*/secret/*",
        "root/cl*/../../secret/*", "root/\\../secret", "root/..\\/secret/a*"}) {
    CAPTURE(refused);
    CHECK_THAT(Verdict(refused), ContainsSubstring("leads outside the folders that jobs may read"));
  }
}

TEST_CASE_METHOD(RootsTree, "no answer tells what exists outside") {
  const std::vector<std::string> entries = {
      "secret",          "secret/a.csv",          "secret//a.csv",
      "secret/*",        "secret/../root/clean",  "root/leak.csv",
      "root/mixed",      "root/mixed/out/a.csv",  "root/mixed/*/a*",
      "root/mixed/out/", "secret/../root/clean/*"};
  std::vector<std::string> before;
  before.reserve(entries.size());
  for (const std::string& entry : entries)
    before.push_back(Verdict(entry));
  fs::remove_all(top / "secret");
  for (size_t index = 0; index < entries.size(); ++index) {
    CHECK(before[index] != "allowed");
    CHECK(Verdict(entries[index]) == before[index]);
  }
  CHECK_THAT(Verdict("root/leak.csv"), !ContainsSubstring("secret"));
}

TEST_CASE_METHOD(RootsTree, "whatever is allowed, the C library finds inside") {
  const std::vector<std::string> parts = {"..", ".",     "clean", "mixed",  "out",  "alias", "*",
                                          ".*", "a.csv", "?.csv", "secret", "root", "door"};
  std::mt19937 random(1);
  int found = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string entry = "root";
    for (unsigned count = 1 + random() % 4; count > 0; --count) {
      entry += "/" + parts[random() % parts.size()];
    }
    if (Verdict(entry) != "allowed") continue;
    glob_t matches{};
    glob((top / entry).c_str(), 0, nullptr, &matches);
    for (size_t match = 0; match < matches.gl_pathc; ++match, ++found) {
      CAPTURE(entry);
      CHECK(
          (fs::canonical(matches.gl_pathv[match]).string() + "/").starts_with(root.string() + "/"));
    }
    globfree(&matches);
  }
  CHECK(found > 100);
}

TEST_CASE_METHOD(RootsTree, "links cannot hide behind a path too long to look at") {
  const std::string name(250, 'd');
  fs::path short_way = root;
  for (int depth = 0; depth < 20; ++depth) {
    fs::create_directory(short_way / name);
    fs::create_symlink(name, short_way / "s");
    short_way /= "s";
  }
  fs::create_symlink(top / "secret", short_way / "out");
  REQUIRE(fs::exists(short_way / "out/a.csv"));
  CHECK_FALSE(roots.Holds(short_way / "out/a.csv"));
}

TEST_CASE_METHOD(RootsTree, "a link that is swapped back after the opening is found out") {
  const fs::path path = root / "leak.csv";
  const int outside = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  fs::remove(path);
  folder.Write("root/leak.csv", "");
  const int inside = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  CHECK_NOTHROW(roots.CheckPath(path));
  CHECK_NOTHROW(roots.CheckOpened(inside, path));
  CHECK_THROWS_AS(roots.CheckOpened(outside, path), OutsideRootsError);
  close(outside);
  close(inside);
}

TEST_CASE_METHOD(RootsTree, "a job's folder must stay where it was") {
  CHECK_NOTHROW(CheckNotRedirected(root / "clean"));
  CHECK_NOTHROW(CheckNotRedirected(root / "not/yet"));
  CHECK_THROWS_AS(CheckNotRedirected(root / "alias"), OutsideRootsError);
  CHECK_THROWS_AS(CheckNotRedirected(root / "dangling/job"), OutsideRootsError);
}

}  // namespace
}  // namespace tessera
