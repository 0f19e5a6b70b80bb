// Random nests of layers, some of them shared: serialized, unshared and sharded.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include "pipeline/model/dlrm.h"
#include "pipeline/model/model_tree.h"
#include "proto/module_tree.pb.h"
#include "serializer/module_tree.h"
#include "tests/pipeline/model/bound_model.h"
#include "tests/pipeline/ranks.h"

namespace tessera {
namespace {

constexpr int64_t kWidth = 6;
constexpr int kSeeds = 10;

// From kWidth columns to as many.
struct Nest {
  LayerPtr layer;
  std::function<LayerPtr()> unshared;  // Makes the same, with a module of its own at each place.
};

Nest RandomNest(std::mt19937& random, int depth, std::vector<Nest>& made) {
  const auto add = [&](const std::function<LayerPtr()>& make) {
    return made.emplace_back(Nest{make(), make});
  };
  const unsigned kind = random() % (depth == 0 ? 5 : 10);
  if (kind <= 1 && !made.empty()) return made[random() % made.size()];
  if (kind <= 2) return add([] { return NewLinear(kWidth, kWidth); });
  if (kind == 3) return add([] { return NewMlp(kWidth, std::vector<int64_t>{19, kWidth}); });
  if (kind == 4) return add([] { return NewLowRankCrossNet(kWidth, 2, 3); });

  std::vector<Nest> parts(1 + random() % 3);
  std::vector<LayerPtr> layers;
  for (Nest& part : parts) {
    part = RandomNest(random, depth - 1, made);
    layers.push_back(part.layer);
  }
  const auto unshared = [parts] {
    std::vector<LayerPtr> fresh(parts.size());
    std::ranges::transform(parts, fresh.begin(), [](const Nest& part) { return part.unshared(); });
    return NewSequential(fresh);
  };
  return made.emplace_back(Nest{NewSequential(layers), unshared});
}

std::shared_ptr<const Architecture> ModelAround(const LayerPtr& bottom, const LayerPtr& middle) {
  const auto interaction = NewDotInteraction({2, kWidth});
  const auto tables = NewPooledEmbeddings({{"t", 10, kWidth, Dtype::kFp32, {"a", "b"}}}, {});
  return NewDlrm(
      {std::make_shared<SparseArch>(tables), bottom, interaction,
       NewSequential({NewLinear(interaction->outputs(), kWidth), middle, NewLinear(kWidth, 1)})});
}

struct RandomModel {
  explicit RandomModel(int seed) {
    std::mt19937 random(seed);
    std::vector<Nest> made;
    const Nest bottom = RandomNest(random, 2, made);
    const Nest other = RandomNest(random, 2, made);
    // At least one module is shared, with another layer between its places.
    shared = ModelAround(bottom.layer, NewSequential({other.layer, made.front().layer}));
    unshared =
        ModelAround(bottom.unshared(), NewSequential({other.unshared(), made.front().unshared()}));
  }

  std::shared_ptr<const Architecture> shared;
  std::shared_ptr<const Architecture> unshared;
};

// Sums in doubles, and knows how far a sum of the same floats in another order may lie.
class Sums {
 public:
  void Add(const std::vector<float>& terms) {
    sums_.resize(terms.size());
    for (size_t index = 0; index < terms.size(); ++index) {
      sums_[index] += terms[index];
      largest_ = std::max<double>(largest_, std::abs(terms[index]));
    }
  }

  bool Match(const std::vector<float>& found) const {
    return std::ranges::equal(found, sums_, [this](double value, double sum) {
      return std::abs(value - sum) <= 0x1p-18 * largest_;
    });
  }

 private:
  std::vector<double> sums_;
  double largest_ = 0;
};

TEST_CASE("a rebuilt nest gives the same outputs and gradients") {
  for (int seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    const RandomModel model(seed);
    const ModulePtr rebuilt =
        RebuildModules(SerializeModules(*model.shared, ModelRegistry()), ModelRegistry());
    REQUIRE(BoundModel(dynamic_cast<const Architecture&>(*rebuilt)).Run(seed) ==
            BoundModel(*model.shared).Run(seed));
  }
}

TEST_CASE("a shared module has one set of parameters, whose gradient is the sum over its uses") {
  for (int seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    const RandomModel model(seed);
    BoundModel shared(*model.shared);
    BoundModel twin(*model.unshared);
    REQUIRE(shared.parameters().list().size() < twin.parameters().list().size());

    const NamedValues values = shared.Values();
    std::map<std::string, std::string> first_names;
    std::map<const Parameter*, std::string> first_uses;
    for (const Parameter& use : twin.parameters().list()) {
      const Parameter* stored = shared.parameters().layout().Find(use.name);
      REQUIRE(stored != nullptr);
      REQUIRE(stored->name == first_uses.try_emplace(stored, use.name).first->second);
      first_names[use.name] = stored->name;
      std::ranges::copy(values.at(stored->name), twin.parameters().SliceOf(use).values);
    }

    shared.Run(seed + 100);  // Its gradients must not linger.
    const PassResult found = shared.Run(seed);
    const PassResult expected = twin.Run(seed);
    REQUIRE(found.logits == expected.logits);
    REQUIRE(found.pooled_gradient == expected.pooled_gradient);
    std::map<std::string, Sums> sums;
    for (const auto& [name, gradient] : expected.gradients) {
      sums[first_names[name]].Add(gradient);
    }
    for (const auto& [name, sum] : sums) {
      CAPTURE(name);
      REQUIRE(sum.Match(found.gradients.at(name)));
    }
  }
}

void Append(const NamedValues& parts, NamedValues& wholes) {
  for (const auto& [name, part] : parts) {
    wholes[name].insert(wholes[name].end(), part.begin(), part.end());
  }
}

TEST_CASE("sharded nests start alike, score alike, and hold shares of the summed gradients") {
  const int ranks = GENERATE(2, 3, 4);
  const auto options_for = [](int seed, Communicator* group) -> BindOptions {
    return {seed % 2 == 0 ? Dtype::kFp32 : Dtype::kBf16, group, 1 + seed % 5 * 70};
  };
  const auto rows_of = [](int seed, int rank) { return (seed + rank) % 3 * 2; };
  std::vector<std::vector<PassResult>> results(kSeeds, std::vector<PassResult>(ranks));
  std::vector<std::vector<NamedValues>> values(kSeeds, std::vector<NamedValues>(ranks));
  RunRanks(ranks, [&](const RendezvousOptions& options) {
    Rendezvous rendezvous(options);
    const auto group = rendezvous.NewGroup();
    for (int seed = 0; seed < kSeeds; ++seed) {
      BoundModel model(*RandomModel(seed).shared, options_for(seed, group.get()));
      values[seed][options.rank] = model.Values();
      model.Run(/*seed=*/100);
      results[seed][options.rank] = model.Run(options.rank, rows_of(seed, options.rank));
    }
    rendezvous.Leave();
  });

  for (int seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(ranks, seed);
    BoundModel whole(*RandomModel(seed).shared, options_for(seed, nullptr));
    NamedValues joined_values;
    NamedValues joined_gradients;
    std::map<std::string, Sums> sums;
    for (int rank = 0; rank < ranks; ++rank) {
      const PassResult expected = whole.Run(rank, rows_of(seed, rank));
      REQUIRE(results[seed][rank].logits == expected.logits);
      REQUIRE(results[seed][rank].pooled_gradient == expected.pooled_gradient);
      Append(values[seed][rank], joined_values);
      Append(results[seed][rank].gradients, joined_gradients);
      for (const auto& [name, gradient] : expected.gradients) {
        sums[name].Add(gradient);
      }
    }
    REQUIRE(joined_values == whole.Values());
    for (const auto& [name, sum] : sums) {
      CAPTURE(name);
      REQUIRE(sum.Match(joined_gradients.at(name)));
    }
  }
}

}  // namespace
}  // namespace tessera
