// Seeded random graphs, against an evaluator that works on one row of text at a time.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "tests/pipeline/data/fixtures.h"

namespace tessera {
namespace {

constexpr int kSamples = 40;
constexpr int kWords = 5;  // The vocabulary's entries are 0, 2, 4 and so on.

enum class Holds { kNumbers, kText, kRows, kHashes };

struct Entry {
  double number = 0;  // Or a row number.
  uint64_t token = 0;
  float weight = 1;
};
using Cell = std::vector<Entry>;

uint64_t Token(int64_t id) {
  const std::string text = std::to_string(id);
  return XXH3_64bits_withSeed(text.data(), text.size(), 0);
}

// A column or an output, and what it should come to.
struct Node {
  std::string name;
  Holds holds = Holds::kNumbers;
  std::string weights;  // The column that has its items' weights, if any does.
  std::vector<Cell> cells;
};

class RandomJob {
 public:
  explicit RandomJob(uint32_t seed) : random_(seed) {
    vocabulary_ = folder_.Write("words.txt", "0\n2\n4\n6\n8\n");
    AddColumn("number", Holds::kNumbers);
    AddColumn("text", Holds::kText);
    AddColumn("row", Holds::kRows);
    for (int module = Between(1, 10); module > 0; --module) {
      AddModule(fmt::format("m{}", module));
    }
    for (const Node& node : nodes_) {
      // Every node has a reader, and sometimes two.
      for (int reader = Between(0, 3) == 0 ? 2 : 1; reader > 0; --reader) {
        AddFeature(node);
      }
    }
  }

  void Check() {
    std::ranges::shuffle(modules_, random_);
    const std::string job = fmt::format("{} {}", fmt::join(modules_, "\n"), features_);
    CAPTURE(job);
    const std::string path =
        folder_.Write("a.csv", fmt::format("{}\n{}\n", header_, fmt::join(lines_, "\n")));
    const Dataset dataset =
        Open({path}, {job}, {.resident_bytes = Between(0, 1) << 20, .text_block_bytes = 300});
    const int64_t size = Between(1, kSamples);
    std::vector<float> dense;
    std::vector<Jagged> sparse(sparse_.size());
    for (const Batch& batch :
         ReadSteps(dataset, {.batch_size = size, .end_step = (kSamples + size - 1) / size})) {
      REQUIRE(batch.bad_row_samples.empty());
      dense.insert(dense.end(), batch.dense.begin(), batch.dense.end());
      for (size_t feature = 0; feature < sparse.size(); ++feature) {
        Append(batch.sparse[feature], sparse[feature]);
      }
    }
    REQUIRE(dense.size() == kSamples * dense_.size());
    for (size_t index = 0; index < dense.size(); ++index) {
      const Cell& cell = dense_[index % dense_.size()]->cells[index / dense_.size()];
      REQUIRE(dense[index] == static_cast<float>(cell.empty() ? 0 : cell[0].number));
    }
    for (size_t feature = 0; feature < sparse.size(); ++feature) {
      CAPTURE(feature);
      REQUIRE(BagsOf(sparse[feature]) == BagsOf(sparse_[feature]));
      REQUIRE(sparse[feature].weights == sparse_[feature].weights);
    }
  }

 private:
  int Between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }

  static void Append(const Jagged& from, Jagged& to) {
    for (int64_t bag = 1; bag <= from.bags(); ++bag) {
      to.offsets.push_back(std::ssize(to.values) + from.offsets[bag]);
    }
    to.values.insert(to.values.end(), from.values.begin(), from.values.end());
    to.weights.insert(to.weights.end(), from.weights.begin(), from.weights.end());
  }

  void AddColumn(const std::string& name, Holds holds) {
    const bool is_numbers = holds == Holds::kNumbers;
    Node& node = nodes_.emplace_back(Node{name, holds, is_numbers ? "" : name + "_weights"});
    header_ += fmt::format(",{0},{0}_weights", name);
    for (std::string& line : lines_) {
      Cell& cell = node.cells.emplace_back();
      std::vector<std::string> texts;
      std::vector<float> weights;
      const int length = Between(0, is_numbers ? 1 : 4);
      for (int item = 0; item < length; ++item) {
        const int id = Between(-3, 12);
        const double number = is_numbers ? id / 3.0 : id;
        const bool is_gap = length > 1 && Between(0, 5) == 0;
        texts.push_back(is_gap ? "" : fmt::to_string(number));
        weights.push_back(static_cast<float>(Between(2, 99)));
        if (!is_gap) {
          cell.push_back({number, Token(id), weights.back()});
        }
      }
      line += fmt::format(",{},{}", fmt::join(texts, "|"), fmt::join(weights, "|"));
    }
  }

  // Changes each cell of `node`, and returns the transform that should do the same.
  std::string Transform(Node& node) {
    const auto each_cell = [&](const auto& change) { std::ranges::for_each(node.cells, change); };
    const auto each_number = [&](const auto& change) {
      each_cell([&](Cell& cell) {
        cell.resize(node.holds == Holds::kNumbers ? 1 : cell.size());
        for (Entry& entry : cell) {
          entry.number = change(entry);
          entry.token = Token(static_cast<int64_t>(entry.number));
        }
      });
    };
    const int choice = Between(0, 4);
    const int constant = Between(1, 3);
    if (choice == 0) {
      each_cell([&](Cell& cell) {
        cell.resize(std::max<size_t>(cell.size(), 1), {1.0 * constant, Token(constant)});
      });
      return fmt::format("fill_missing {{ value: '{}' }}", constant);
    }
    if (choice == 1 && (node.holds == Holds::kNumbers || node.holds == Holds::kRows)) {
      each_number([&](const Entry& entry) {
        return std::min(std::max(entry.number, 1.0), 2.0 * constant);
      });
      return fmt::format("clamp {{ min: 1 max: {} }}", 2 * constant);
    }
    if (node.holds == Holds::kNumbers && choice == 2) {
      each_number([&](const Entry& entry) { return (entry.number - 1) / constant; });
      return fmt::format("standardize {{ mean: 1 std: {} }}", constant);
    }
    if (node.holds == Holds::kNumbers) {
      node.holds = Holds::kRows;
      each_number(
          [](const Entry& entry) { return (entry.number >= 0) + (entry.number >= 4 / 3.0); });
      return fmt::format("bucketize {{ boundaries: [0, {}] }}", 4 / 3.0);
    }
    if (choice == 2 && node.holds == Holds::kText) {
      node.holds = Holds::kRows;
      each_number([](const Entry& entry) {
        const int id = static_cast<int>(entry.number);
        return id >= 0 && id < 2 * kWords && id % 2 == 0 ? id / 2 : kWords;
      });
      return fmt::format("vocabulary {{ file: '{}' }}", vocabulary_);
    }
    if (choice == 3 && node.holds == Holds::kText) {
      node.holds = Holds::kHashes;
      return "hash {}";
    }
    const bool keeps_last = Between(0, 1) == 0;
    each_cell([&](Cell& cell) {
      while (std::ssize(cell) > constant) {
        cell.erase(keeps_last ? cell.begin() : cell.end() - 1);
      }
    });
    return fmt::format("truncate {{ max_length: {} keep: {} }}", constant,
                       keeps_last ? "LAST" : "FIRST");
  }

  // A column that is read as row numbers cannot be crossed as text too.
  static bool CanCross(const Node& node) {
    return node.holds != Holds::kNumbers && node.weights != "row_weights" &&
           std::ranges::all_of(node.cells, [](const Cell& cell) { return cell.size() < 50; });
  }

  static void CrossWith(const Node& other, Node& node) {
    for (int sample = 0; sample < kSamples; ++sample) {
      Cell pairs;
      for (const Entry& first : node.cells[sample]) {
        for (const Entry& second : other.cells[sample]) {
          const std::array tokens = {first.token, second.token};
          pairs.push_back({.token = XXH3_64bits_withSeed(tokens.data(), sizeof(tokens), 0)});
        }
      }
      node.cells[sample] = pairs;
    }
    node.holds = Holds::kHashes;
    node.weights.clear();
  }

  void AddModule(const std::string& name) {
    Node node = nodes_[random_() % nodes_.size()];
    const Node& other = nodes_[random_() % nodes_.size()];
    std::string fields = fmt::format("inputs: '{}' ", node.name);
    if (node.holds != Holds::kNumbers) {
      fields += "separator: '|' ";
    }
    if (CanCross(node) && CanCross(other)) {
      CrossWith(other, node);
      fields += fmt::format("inputs: '{}' transform {{ cross {{}} }}", other.name);
    } else {
      fields += fmt::format("transform {{ {} }}", Transform(node));
    }
    modules_.push_back(fmt::format("postproc {{ name: '{}' {} }}", name, fields));
    node.name = name;
    nodes_.push_back(node);
  }

  void AddFeature(const Node& node) {
    if (node.holds == Holds::kNumbers) {
      features_ += Dense(node.name);
      dense_.push_back(&node);
      return;
    }
    const int64_t rows = Between(4, 6);
    const bool drops = Between(0, 1) == 0;
    const bool is_weighted = !node.weights.empty() && Between(0, 1) == 0;
    features_ +=
        Sparse(node.name, rows,
               fmt::format("weights: '{}' separator: '{}' {}", is_weighted ? node.weights : "",
                           node.weights.empty() ? "" : "|",
                           node.holds == Holds::kText ? "transforms { hash {} }" : ""),
               drops ? "out_of_range: DROP" : "out_of_range: WRAP");
    Jagged& jagged = sparse_.emplace_back();
    for (const Cell& cell : node.cells) {
      for (const Entry& entry : cell) {
        const auto id = node.holds == Holds::kRows ? static_cast<int64_t>(entry.number)
                                                   : static_cast<int64_t>(entry.token % rows);
        if (drops && (id < 0 || id >= rows)) {
          continue;
        }
        jagged.values.push_back((id + rows) % rows);
        jagged.weights.resize(is_weighted ? jagged.values.size() : 0, entry.weight);
      }
      jagged.offsets.push_back(std::ssize(jagged.values));
    }
  }

  std::mt19937 random_;
  Folder folder_;
  std::string vocabulary_;
  std::string header_ = "y";
  std::vector<std::string> lines_ = std::vector<std::string>(kSamples, "1");
  std::vector<Node> nodes_;
  std::vector<std::string> modules_;
  std::string features_;
  std::vector<const Node*> dense_;
  std::vector<Jagged> sparse_;
};

TEST_CASE("Random graphs, listed in any order, give what each row gives on its own") {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    RandomJob(seed).Check();
  }
}

}  // namespace
}  // namespace tessera
